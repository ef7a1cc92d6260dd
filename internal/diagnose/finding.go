// Package diagnose turns evidence, as plain data, into a cause and a remedy.
// Where the evidence names no cause, a finding states only the facts.
package diagnose

// The exit statuses that are shim's own, as in env(1) and timeout(1).
const (
	StatusFailed     = 125
	StatusCantRun    = 126
	StatusNotFound   = 127
	StatusSignalBase = 128
)

// Finding is an error that also says what to do.
type Finding struct {
	Cause  string
	Remedy string // may be empty
	Status int    // for the process to exit with; 0 stands for StatusFailed
}

func (f *Finding) Error() string {
	if f.Remedy == "" {
		return f.Cause
	}
	return f.Cause + "; " + f.Remedy
}

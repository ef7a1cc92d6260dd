package explain

// Launched is what a wrapper says once it knows what applies to its plugin.
type Launched struct {
	Matched  []string // patterns of --offline
	Confined bool     // and no supervisor reports the files that it is denied
}

// Summary is what a whole run came to.
type Summary struct {
	Plugins  []Figures
	Matched  []string
	Confined []string // the confined plugins whose denials are unseen
	Spans    []Span   `json:",omitempty"`
	// Incomplete says that some launches may have passed another watcher, which
	// did not report them.
	Incomplete bool
	// RootStatus is set by an inner run that had replaced the outer run's process.
	RootStatus *int `json:",omitempty"`
}

// Figures is one row of the report. Its JSON is an interface: fields may only be added.
type Figures struct {
	Name            string  `json:"name"`
	Launches        int     `json:"launches"`
	Failures        int     `json:"failures"`
	StartSeconds    float64 `json:"start_seconds"`
	CPUSeconds      float64 `json:"cpu_seconds"`
	PeakMemoryBytes int64   `json:"peak_memory_bytes"`
	RelayedBytes    int64   `json:"relayed_bytes"`
	// The most launches that ran at once, and the highest sum of the peaks of such launches.
	PeakProcesses        int   `json:"peak_processes"`
	PeakTotalMemoryBytes int64 `json:"peak_total_memory_bytes"`
}

// Span is when one launch ran, in Unix nanoseconds.
type Span struct {
	Name                 string
	From, To, PeakMemory int64
}

// Package finding is the error that shim shows to people: a cause, a remedy and
// an exit status.
package finding

import (
	"cmp"
	"errors"
	"strings"
	"syscall"
)

// The exit statuses that are shim's own, as in env(1) and timeout(1).
const (
	StatusFailed     = 125
	StatusCantRun    = 126
	StatusNotFound   = 127
	StatusSignalBase = 128
)

// The kinds of finding that callers of the public packages can test for.
var (
	ErrNotFound     = errors.New("the program does not exist")
	ErrCantExecute  = errors.New("the program can't be executed")
	ErrNoTempDir    = errors.New("no directory can hold a plugin's socket")
	ErrNoHandshake  = errors.New("the plugin gave no usable handshake")
	ErrNotAllowed   = errors.New("the policy does not admit the plugin")
	ErrDenied       = errors.New("the plugin was stopped at a denial")
	ErrOutOfMemory  = errors.New("the plugin was killed for want of memory")
	ErrNotIsolated  = errors.New("the plugin can't be isolated")
	ErrNoNamespaces = errors.New("namespaces are refused")
)

// Finding is an error that also says what to do.
type Finding struct {
	Cause  string
	Remedy string // may be empty
	Status int    // for the process to exit with; 0 stands for StatusFailed
	Kind   error  `json:"-"` // for errors.Is; may be nil. An error can't be decoded, so it stays in this process
}

func (f *Finding) Error() string {
	if f.Remedy == "" {
		return f.Cause
	}
	return f.Cause + "; " + f.Remedy
}

func (f *Finding) Unwrap() error { return f.Kind }

// Misuse is a mistake in a command line or a variable.
func Misuse(cause string) error { return &Finding{Cause: cause, Remedy: "see 'shim help'"} }

// Split takes any error apart.
func Split(err error) (cause, remedy string, status int) {
	var found *Finding
	if errors.As(err, &found) {
		return strings.TrimSuffix(err.Error(), "; "+found.Remedy), found.Remedy, cmp.Or(found.Status, StatusFailed)
	}
	return err.Error(), "", StatusFailed
}

// Render lays out an error for a terminal: a lower-case line that states the
// cause, then perhaps a hint that says what to do.
func Render(err error) string {
	cause, remedy, _ := Split(err)
	text := "shim: " + Printable(cause) + "\n"
	if remedy != "" {
		text += "shim: hint: " + Printable(remedy) + "\n"
	}
	return text
}

// Warning is Render for a problem that does not stop the run.
func Warning(err error) string { return "shim: warning: " + strings.TrimPrefix(Render(err), "shim: ") }

// ExitStatus is a process's status as a shell reports it.
func ExitStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return StatusSignalBase + int(status.Signal())
	}
	return status.ExitStatus()
}

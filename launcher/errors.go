package launcher

import "github.com/plugin-shim/plugin-shim/internal/sys/finding"

// The errors of [Start], [Exec] and [Plugin.Wait] match these with [errors.Is].
var (
	// ErrNotFound says that the plugin's file does not exist.
	ErrNotFound = finding.ErrNotFound
	// ErrCantExecute says that the file exists, but the kernel won't run it.
	ErrCantExecute = finding.ErrCantExecute
	// ErrNoTempDir says that no directory can hold the plugin's socket.
	ErrNoTempDir = finding.ErrNoTempDir
	// ErrNoHandshake says that the plugin ran, but never came to serve.
	ErrNoHandshake = finding.ErrNoHandshake
	// ErrNotAllowed says that the policy has no rule that admits the plugin.
	ErrNotAllowed = finding.ErrNotAllowed
	// ErrDenied says that the plugin was ended at a denial, as denials = "stop" asks.
	ErrDenied = finding.ErrDenied
	// ErrNotIsolated says that the plugin was not started because this system
	// can't isolate it as was asked.
	ErrNotIsolated = finding.ErrNotIsolated
)

// Error explains why a plugin did not start or serve. Its texts are for people,
// and may change between releases.
type Error struct {
	Cause  string
	Remedy string // may be empty
	Status int    // what `shim wrap` would exit with

	err error
}

func (e *Error) Error() string { return e.err.Error() }
func (e *Error) Unwrap() error { return e.err }

func public(err error) error {
	if err == nil {
		return nil
	}
	cause, remedy, status := finding.Split(err)
	return &Error{Cause: cause, Remedy: remedy, Status: status, err: err}
}

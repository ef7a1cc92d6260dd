//go:build !amd64 && !arm64

package wrap

import (
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
)

// catch installs handlers, and returns a function that waits for the next signal.
func catch(signals []unix.Signal) (next func() unix.Signal, err error) {
	caught := make(chan os.Signal, 32)
	for _, sig := range signals {
		signal.Notify(caught, sig)
	}
	return func() unix.Signal { return (<-caught).(unix.Signal) }, nil
}

package harness

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// dropInheritedState gives the tests' children the same start however the tests
// were started: by nohup, as a shell's background job, or by a CI runner.
func dropInheritedState() error {
	if err := unblockSignals(); err != nil {
		return fmt.Errorf("unblocking signals: %w", err)
	}
	if err := catchIgnoredSignals(); err != nil {
		return fmt.Errorf("reading the ignored signals: %w", err)
	}
	syscall.Umask(0o022) // other users run what the tests build
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "SHIM_") || name == "TF_PLUGIN_WRAPPER" {
			_ = os.Unsetenv(name)
		}
	}
	return keepDescriptorsFromChildren()
}

// unblockSignals starts the program again if any signal is blocked. Go gives each
// thread, and so each child, the mask that the program started with.
func unblockSignals() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var none, blocked unix.Sigset_t
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &none, &blocked); err != nil || blocked == none {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return syscall.Exec(self, os.Args, os.Environ())
}

// catchIgnoredSignals catches and drops each ignored signal. A child inherits
// that a signal is ignored, but gets the default for one that is caught.
func catchIgnoredSignals() error {
	ignored, err := strconv.ParseUint(Proc(os.Getpid(), "SigIgn"), 16, 64)
	if err != nil {
		return err
	}
	dropped := make(chan os.Signal, 1)
	for bit := range 64 {
		if ignored&(1<<bit) != 0 {
			signal.Notify(dropped, syscall.Signal(bit+1))
		}
	}
	return nil
}

// keepDescriptorsFromChildren is for those that the caller left open, such as a
// lock. They would count against a test's limit on descriptors.
func keepDescriptorsFromChildren() error {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if fd, _ := strconv.Atoi(entry.Name()); fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
	return err
}

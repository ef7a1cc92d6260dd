package intercept

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/environ"
)

// Command is the subcommand of shim that must call Serve.
const Command = "internal-watcher"

// SelfVar gives the watcher the path of shim, which it can't find without /proc.
const SelfVar = "SHIM_INTERNAL_SELF"

const goBetweenArg = "fork"

// The watcher's stdin is a socket to the process that it is to trace. It sends
// its pid, is told when it may seize, and answers with an errno.

// Attach starts a watcher, which is shim at path self with the environment env,
// and returns once that traces this process. It must be called on the first
// thread, which must then execute the host.
func Attach(self string, env []string) error {
	if !supported {
		return &diagnose.Finding{Cause: "plugins can't be intercepted on " + runtime.GOARCH, Remedy: "that needs amd64 or arm64"}
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	control := os.NewFile(uintptr(pair[0]), "watcher")
	defer func() { _ = control.Close() }()

	// The go-between exits at once, so the watcher is no child for the host to
	// wait for. In a session of its own it gets no Ctrl-C or Ctrl-Z either.
	goBetween, err := syscall.ForkExec(self, []string{"shim", Command, strconv.Itoa(os.Getpid()), goBetweenArg}, &syscall.ProcAttr{
		Env: environ.With(env, SelfVar+"="+self), Files: []uintptr{uintptr(pair[1]), uintptr(pair[1]), 2}, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	_ = unix.Close(pair[1])
	if err != nil {
		return fmt.Errorf("the watcher can't be started: %w", err)
	}
	_, _ = unix.Wait4(goBetween, nil, 0, nil)

	var watcher, errno int32
	if err = binary.Read(control, binary.NativeEndian, &watcher); err == nil {
		// Yama lets only an ancestor trace, unless the tracee names another.
		_ = unix.Prctl(unix.PR_SET_PTRACER, uintptr(watcher), 0, 0, 0)
		_, _ = control.Write([]byte{0})
		err = binary.Read(control, binary.NativeEndian, &errno)
	}
	switch {
	case err != nil:
		return errors.New("the watcher ended before it had attached")
	case errno != 0:
		return diagnose.NoPtrace(diagnose.ReadPolicy(), syscall.Errno(errno))
	}
	return nil
}

// Serve is the watcher's work, given the arguments after Command. It returns
// when it has let go of every process, and reports whether it traced any.
func Serve(args []string, configure func() (Config, error)) (traced bool, err error) {
	if len(args) == 0 || os.Getenv(SelfVar) == "" {
		return false, errors.New(Command + " is for shim's own use")
	}
	if len(args) == 2 && args[1] == goBetweenArg {
		closeInheritedOnExec()
		_, err := syscall.ForkExec(os.Getenv(SelfVar), []string{"shim", Command, args[0]}, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
		return false, err
	}
	root, err := strconv.Atoi(args[0])
	if err != nil {
		return false, err
	}
	cfg, err := configure()
	if err != nil {
		return false, err
	}
	_ = binary.Write(os.Stdout, binary.NativeEndian, int32(os.Getpid()))
	if n, _ := os.Stdin.Read(make([]byte, 1)); n == 0 {
		return false, nil
	}

	// The tracer is a thread. When it ends, as a locked goroutine's does, the
	// kernel detaches its tracees and delivers their pending signals.
	result := make(chan bool)
	go func() {
		runtime.LockOSThread()
		errno := seize(root, cfg.Isolating)
		_ = binary.Write(os.Stdout, binary.NativeEndian, int32(errno))
		if errno == 0 {
			trace(root, cfg)
		}
		result <- errno == 0
	}()
	return <-result, nil
}

// closeInheritedOnExec keeps the watcher from holding a caller's pipes open.
func closeInheritedOnExec() {
	if unix.CloseRange(3, ^uint(0), unix.CLOSE_RANGE_CLOEXEC) != nil { // before Linux 5.11
		for fd := 3; fd < 1024; fd++ {
			unix.CloseOnExec(fd)
		}
	}
}

func seize(pid int, exitKill bool) syscall.Errno {
	options := unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_TRACEEXEC |
		unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK
	if pid == 1 {
		// The watcher dies with the pid namespace, before it could see the end.
		options |= unix.PTRACE_O_TRACEEXIT
	}
	if exitKill {
		options |= unix.PTRACE_O_EXITKILL
	}
	return ptrace(unix.PTRACE_SEIZE, pid, uintptr(options))
}

// ptrace makes a request that takes no pointer.
func ptrace(request, tid int, data uintptr) syscall.Errno {
	_, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), 0, data, 0, 0)
	return errno
}

package watch

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/intercept"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// Command is the subcommand of shim that must call Main.
const Command = "internal-watcher"

// Start runs a go-between, as: shim Command ROOT-PID ROLE. Its stdin and stdout are a socket to the process ROOT-PID.
// It starts the watcher with the same socket, sends the pids, and exits. The watcher reads a settings.Message. Only
// then may it start to trace. It answers with an intercept.Refusal.
const (
	startsWatcher = "start"
	startsBoth    = "start-both" // the standby too
	isWatcher     = "watch"
	isStandby     = "stand-by"
)

type pids struct{ Watcher, Standby int }

// The watcher's other descriptors. It takes over the run's stderr only once it has its
// threads: at a limit, Go's stack traces would bury the message that Start returns.
const reportFD, stderrFD, standbyFD = 3, 4, 5

// Start starts a watcher, and returns once that traces this process. It must be
// called on the first thread, which must then execute the host with args.
// reportFile may be nil. The watcher becomes the holder of c's Origin.
func Start(c *settings.Config, args []string, reportFile *os.File) error {
	if err := intercept.Supported(); err != nil {
		return err
	}
	ours, theirs, err := sock.Pair(0)
	if err != nil {
		return err
	}
	control := os.NewFile(uintptr(ours), "watcher")
	defer func() { _ = control.Close() }()

	// The go-between exits at once, so the watcher is no child for the host to
	// wait for. In a session of its own it gets no Ctrl-C or Ctrl-Z either.
	// GOGC keeps its heap at 2 MiB. With less, the first collection would hold up the host's start.
	env := []string{
		"GOMAXPROCS=2", "GOGC=50", "HOME=" + os.Getenv("HOME"), "XDG_RUNTIME_DIR=" + os.Getenv("XDG_RUNTIME_DIR"),
	}
	if c.Audit != "" {
		env = environ.With(os.Environ(), env...) // the draft may name a path by a variable
	}
	mute, _ := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0) // it takes no writes, and needs no /dev
	report := uintptr(mute)
	if reportFile != nil {
		report = reportFile.Fd()
	}
	role := startsWatcher
	if needsStandby(c) {
		role = startsBoth
	}
	goBetween, err := syscall.ForkExec(proc.SelfExe(), []string{"shim", Command, strconv.Itoa(os.Getpid()), role},
		&syscall.ProcAttr{
			Env: env, Files: []uintptr{uintptr(theirs), uintptr(theirs), uintptr(mute), report, 2},
			Sys: &syscall.SysProcAttr{Setsid: true},
		})
	_, _ = unix.Close(theirs), unix.Close(mute)
	if errors.Is(err, unix.EAGAIN) {
		return proc.OutOfTasks("the watcher can't be started", proc.TaskLimit())
	} else if err != nil {
		return fmt.Errorf("the watcher can't be started: %w", err)
	}
	_, _ = unix.Wait4(goBetween, nil, 0, nil)

	var refusal intercept.Refusal
	replies := bufio.NewReader(control)
	started, err := wire.Read[pids](replies)
	if err == nil {
		intercept.Permit(started.Watcher)
		defer intercept.Permit(cmp.Or(started.Standby, started.Watcher)) // only one at a time can be permitted
		c.Run.Origin.Holder = started.Watcher
		_ = wire.Write(control, settings.Message{Config: *c, Args: args})
		refusal, err = wire.Read[intercept.Refusal](replies)
	}
	if err == nil {
		return refusal.Explain()
	}
	const cause = "the watcher ended before it had attached"
	if limit := proc.TaskLimit(); limit.Tight() {
		return proc.MaybeOutOfTasks(cause, limit)
	}
	return errors.New(cause)
}

// Main is the main of the go-between, the watcher and the standby, given the arguments after Command.
func Main(args []string) error {
	root, err := strconv.Atoi(cmp.Or(args...))
	if err != nil || len(args) != 2 {
		return errors.New(Command + " is for shim's own use")
	}
	if args[1] == startsWatcher || args[1] == startsBoth {
		return goBetween(args[0], args[1] == startsBoth)
	}
	// Both end only with the host.
	signal.Ignore(unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGPIPE)
	if args[1] == isStandby {
		standBy(root)
	} else if m, err := wire.Read[settings.Message](bufio.NewReader(os.Stdin)); err == nil { // or else run has died
		watch(root, m, func(r intercept.Refusal) { _ = wire.Write(os.Stdout, r) })
	}
	return nil
}

func goBetween(root string, withStandby bool) (err error) {
	start := func(role string, files ...uintptr) (pid int, err error) {
		attr := &syscall.ProcAttr{Env: os.Environ(), Files: files}
		return syscall.ForkExec(proc.SelfExe(), []string{"shim", Command, root, role}, attr)
	}
	_ = sock.CloseOnExecFrom(reportFD) // neither may hold a caller's pipes open
	var started pids
	files := []uintptr{0, 1, 2, reportFD, stderrFD}
	if withStandby {
		ours, theirs, err := sock.Pair(0)
		if err == nil {
			started.Standby, err = start(isStandby, uintptr(theirs), stderrFD, 2)
		}
		if err != nil {
			return err
		}
		files = append(files, uintptr(ours))
	}
	if started.Watcher, err = start(isWatcher, files...); err != nil {
		return err
	}
	return wire.Write(os.Stdout, started)
}

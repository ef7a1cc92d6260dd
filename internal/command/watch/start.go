package watch

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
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

// The watcher is started as: shim Command ROOT-PID. Its stdin and stdout are a
// socket to that process. It sends its pid and reads a settings.Message. Only then
// may it start to trace. It answers with an intercept.Refusal.

// The watcher's other descriptors. It takes over the run's stderr only once it has its
// threads: at a limit, Go's stack traces would bury the message that Start returns.
const reportFD, stderrFD = 3, 4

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
	shim := proc.SelfExe()
	goBetween, err := syscall.ForkExec(shim, []string{"shim", Command, strconv.Itoa(os.Getpid()), shim},
		&syscall.ProcAttr{
			Env: env, Files: []uintptr{uintptr(theirs), uintptr(theirs), uintptr(mute), reportFile.Fd(), 2},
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
	watcher, err := wire.Read[int](replies)
	if err == nil {
		intercept.Permit(watcher)
		c.Run.Origin.Holder = watcher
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

// Main is the watcher's main, given the arguments after Command.
func Main(args []string) error {
	root, err := strconv.Atoi(cmp.Or(args...))
	if err != nil {
		return errors.New(Command + " is for shim's own use")
	}
	if len(args) == 2 { // the go-between
		_ = sock.CloseOnExecFrom(stderrFD + 1) // the watcher must not hold a caller's pipes open
		_, err := syscall.ForkExec(args[1], []string{"shim", Command, args[0]},
			&syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
		return err
	}
	_ = wire.Write(os.Stdout, os.Getpid())
	m, err := wire.Read[settings.Message](bufio.NewReader(os.Stdin))
	if err != nil {
		return nil // run has died
	}
	return watch(root, m, func(r intercept.Refusal) { _ = wire.Write(os.Stdout, r) })
}

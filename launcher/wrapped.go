//go:build linux

package launcher

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// wrapped is a plugin whose life runs in `shim wrap`, which has the sandbox.
type wrapped struct {
	shim      *exec.Cmd
	channel   *os.File
	reporter  callbacks
	onDenial  func(Denial)
	pluginPid int

	started chan struct{} // closed once pluginPid is set
	done    chan struct{}
	status  int // valid once done is closed, as is failure
	failure error
	killed  context.Context // ends when SIGKILL is sent
	kill    context.CancelFunc

	mu     sync.Mutex
	denied []Denial
}

// deliveryTime is how long the last output of a killed plugin may wait for a reader.
const deliveryTime = time.Second

func startWrapped(cmd *exec.Cmd, opts Options, flags options.Options) (*wrapped, error) {
	request, err := launch.NewChannelRequest(cmd, flags)
	if err != nil {
		return nil, err
	}
	request.Dir, request.Env, request.HostSockets = cmd.Dir, append([]string{}, cmd.Environ()...), opts.HostSockets
	w := &wrapped{
		reporter: opts.reporter(), onDenial: opts.OnDenial, started: make(chan struct{}), done: make(chan struct{}),
	}
	w.killed, w.kill = context.WithCancel(context.Background())
	if err := w.startShim(cmd, opts.Helper, flags); err != nil {
		return nil, err
	}
	go w.follow()
	launch.WriteChannel(w.channel, request)
	select {
	case <-w.started:
	case <-w.done:
	}
	if !proc.Closed(w.started) {
		return nil, w.failure
	}
	return w, nil
}

// startShim gives wrap this process's own environment and directory, from which a policy's paths are expanded.
func (w *wrapped) startShim(cmd *exec.Cmd, helper string, flags options.Options) error {
	shim, err := launch.FindShim(helper)
	if err != nil {
		return err
	}
	ours, theirs, err := sock.Pair(unix.SOCK_NONBLOCK)
	if err != nil {
		return err
	}
	theirFile := os.NewFile(uintptr(theirs), "channel")
	defer func() { _ = theirFile.Close() }()
	w.channel, w.shim = os.NewFile(uintptr(ours), "channel"), &exec.Cmd{
		Path: cmd.Path, Args: cmd.Args, SysProcAttr: cmd.SysProcAttr,
		Stdin: cmd.Stdin, Stdout: cmd.Stdout, Stderr: cmd.Stderr, ExtraFiles: cmd.ExtraFiles,
	}
	launch.ThroughShim(w.shim, shim, flags, theirFile)
	w.reporter.logger.Debug("starting the plugin", "path", cmd.Path, "through", shim)
	if err := w.shim.Start(); err != nil {
		_ = w.channel.Close()
		return &finding.Finding{Kind: finding.ErrNotIsolated, Cause: "the shim binary can't be started: " + err.Error()}
	}
	return nil
}

// follow reads wrap's events until it exits.
func (w *wrapped) follow() {
	defer close(w.done)
	for events := bufio.NewReader(w.channel); ; {
		event, err := launch.ReadChannel[launch.Event](events)
		if err != nil {
			break
		}
		w.take(event)
	}
	_ = w.channel.Close()
	// wrap has exited. Its last output may wait for a reader, and SIGKILL ends that wait.
	w.status = finding.StatusSignalBase + int(unix.SIGKILL)
	delivered := proc.Background(func() { _ = w.shim.Wait() })
	select {
	case <-delivered:
	case <-w.killed.Done():
		proc.Within(deliveryTime, delivered)
	}
	if proc.Closed(delivered) {
		w.status = finding.ExitStatus(w.shim.ProcessState.Sys().(syscall.WaitStatus))
	}
	if w.failure == nil && !proc.Closed(w.started) {
		w.failure = &finding.Finding{
			Kind:   finding.ErrNotIsolated,
			Cause:  fmt.Sprintf("the plugin can't be isolated, as %s exited with status %d", w.shim.Path, w.status),
			Remedy: "check that it is a shim binary, and recent enough for wrap --channel",
		}
	}
}

func (w *wrapped) take(event launch.Event) {
	switch {
	case event.Pid != 0 && w.pluginPid == 0:
		w.pluginPid = event.Pid
		close(w.started)
	case event.Denial != nil:
		w.count(Denial(*event.Denial))
	case event.Notice != nil:
		w.reporter.Notify(event.Notice.Err())
	case event.Warning != nil:
		w.reporter.Warn(event.Warning.Err())
	case event.Failure != nil:
		w.failure = event.Failure.Err()
	}
}

// count adds to the list of denials, and tells the host of a new one.
func (w *wrapped) count(d Denial) {
	w.mu.Lock()
	known := slices.IndexFunc(w.denied, func(other Denial) bool { return other.Kind == d.Kind && other.What == d.What })
	if known >= 0 {
		w.denied[known].Count += d.Count
	} else {
		w.denied = append(w.denied, d)
	}
	w.mu.Unlock()
	switch {
	case known >= 0:
	case w.onDenial != nil:
		w.onDenial(d)
	default:
		w.reporter.logger.Warn("the policy denied the plugin something", "kind", d.Kind, "what", d.What, "allow with", d.Line)
	}
}

func (w *wrapped) denials() []Denial {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.denied)
}

func (w *wrapped) Wait() (status int, err error) {
	<-w.done
	return w.status, w.failure
}

func (w *wrapped) Pid() int { return w.pluginPid }

func (w *wrapped) Signal(sig syscall.Signal) {
	launch.WriteChannel(w.channel, launch.Order{Signal: int(sig)})
	if sig == unix.SIGKILL {
		w.kill()
	}
}

func (w *wrapped) Stop(hostGone bool) {
	launch.WriteChannel(w.channel, launch.Order{Stop: !hostGone, HostGone: hostGone})
}

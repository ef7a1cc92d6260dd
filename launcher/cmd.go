//go:build linux

package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// command is a running plugin, together with what os/exec promises for the Cmd that it was started from.
type command struct {
	running
	cmd                   *exec.Cmd
	ctx                   context.Context
	childEnds, parentEnds []io.Closer // of pipes
	outputs               []io.Closer

	done      chan struct{}
	cancelled error // valid once done is closed
}

func newCommand(cmd *exec.Cmd) *command {
	c := &command{cmd: cmd, ctx: launch.ContextOf(cmd), done: make(chan struct{})}
	c.childEnds, c.parentEnds = launch.PipesOf(cmd)
	return c
}

func (c *command) start(opts Options) (err error) {
	defer func() {
		closeAll(c.childEnds)
		if err != nil {
			closeAll(c.parentEnds)
			closeAll(c.outputs)
		}
	}()
	if c.ctx == nil && c.cmd.Cancel != nil {
		return errors.New("a command with a Cancel must come from exec.CommandContext")
	} else if c.ctx == nil {
		c.ctx = context.Background()
	}
	if err := c.ctx.Err(); err != nil {
		return err
	}
	cmd := *c.cmd
	if err := c.connect(&cmd); err != nil {
		return err
	}
	notify := opts.reporter().notify
	opts.Notify = func(err error) {
		if c.ctx.Err() == nil || c.cmd.Cancel == nil { // or else the host has asked for the plugin's end
			notify(err)
		}
	}
	if c.running, err = start(&cmd, opts, false); err != nil {
		return err
	}
	c.cmd.Process, _ = os.FindProcess(c.Pid()) // which can't fail on Linux
	go c.follow()
	return nil
}

// connect replaces the streams of cmd with ones that start can use.
func (c *command) connect(cmd *exec.Cmd) (err error) {
	if _, isFile := cmd.Stdin.(*os.File); !isFile && cmd.Stdin != nil {
		theirs, ours, err := os.Pipe()
		if err != nil {
			return err
		}
		c.childEnds, c.parentEnds = append(c.childEnds, theirs), append(c.parentEnds, ours)
		go func(input io.Reader) { _, _ = io.Copy(ours, input); _ = ours.Close() }(cmd.Stdin)
		cmd.Stdin = theirs
	}
	isShared := cmd.Stdout != nil && reflect.ValueOf(cmd.Stdout).Comparable() && cmd.Stdout == cmd.Stderr
	if cmd.Stdout, err = c.openOutput(cmd.Stdout); err != nil {
		return err
	}
	if isShared {
		cmd.Stderr = cmd.Stdout
		return nil
	}
	cmd.Stderr, err = c.openOutput(cmd.Stderr)
	return err
}

// openOutput returns the plugin's own way to w, which closes when the plugin has ended. As a child would,
// it gets a copy of a file. So the caller may close the file at once, and the reader of a pipe sees an end.
func (c *command) openOutput(w io.Writer) (io.Writer, error) {
	file, isFile := w.(*os.File)
	if w == nil {
		return nil, nil
	} else if !isFile {
		serial := &serialWriter{to: w}
		c.outputs = append(c.outputs, serial)
		return serial, nil
	}
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	file = os.NewFile(uintptr(fd), file.Name())
	c.outputs = append(c.outputs, file)
	return file, nil
}

// follow ends the plugin if the context ends first, and closes its outputs.
func (c *command) follow() {
	defer close(c.done)
	ended := proc.Background(func() { _, _ = c.Wait() })
	select {
	case <-ended:
	case <-c.ctx.Done():
		if !proc.Closed(ended) {
			c.cancel(ended)
		}
	}
	<-ended
	closeAll(c.outputs)
}

func (c *command) cancel(ended <-chan struct{}) {
	cancelled := fmt.Errorf("%s was ended: %w", filepath.Base(c.cmd.Path), c.ctx.Err())
	if launch.KillsOnCancel(c.cmd) {
		c.cancelled = cancelled
		c.Signal(unix.SIGKILL) // unlike Process.Kill, this reaches a plugin behind a script
	} else if c.cmd.Cancel != nil {
		if err := c.cmd.Cancel(); err == nil {
			c.cancelled = cancelled
		} else if !errors.Is(err, os.ErrProcessDone) {
			c.cancelled = fmt.Errorf("%w, and Cancel failed: %w", cancelled, err)
		}
	}
	if c.cmd.WaitDelay > 0 && !proc.Within(c.cmd.WaitDelay, ended) {
		c.cancelled = cmp.Or(c.cancelled, cancelled)
		c.Signal(unix.SIGKILL)
	}
}

func (c *command) wait() (status int, err error) {
	<-c.done
	closeAll(c.parentEnds)
	status, err = c.Wait()
	return status, cmp.Or(c.cancelled, err)
}

func closeAll(closers []io.Closer) {
	for _, closer := range closers {
		_ = closer.Close()
	}
}

// serialWriter makes one write at a time, and none once it is closed.
type serialWriter struct {
	to     io.Writer
	mu     sync.Mutex
	closed atomic.Bool
}

func (w *serialWriter) Write(chunk []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed.Load() {
		return 0, os.ErrClosed
	}
	return w.to.Write(chunk)
}

// lastWriteTime is how long a write that is under way may hold up Close.
const lastWriteTime = 50 * time.Millisecond

// Close lets a write finish, unless it is stuck. A daemon of the plugin's may have caused one just now.
func (w *serialWriter) Close() error {
	w.closed.Store(true)
	proc.Within(lastWriteTime, proc.Background(func() { _, _ = w.Write(nil) }))
	return nil
}

//go:build linux

package launcher

import (
	"io"
	"os"
	"os/exec"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// streams gives a plugin's stdin, stdout and stderr the meaning that they have in os/exec.
type streams struct {
	childEnds, parentEnds []io.Closer // of pipes
	outputs               []io.Closer
}

func streamsOf(cmd *exec.Cmd) *streams {
	childEnds, parentEnds := launch.PipesOf(cmd)
	return &streams{childEnds: childEnds, parentEnds: parentEnds}
}

// started closes what is not needed after a start that has ended with err.
func (s *streams) started(err error) {
	closeAll(s.childEnds)
	if err != nil {
		closeAll(s.parentEnds)
		closeAll(s.outputs)
	}
}

// connect replaces the streams of cmd with ones that start can use.
func (s *streams) connect(cmd *exec.Cmd) (err error) {
	if _, isFile := cmd.Stdin.(*os.File); !isFile && cmd.Stdin != nil {
		theirs, ours, err := os.Pipe()
		if err != nil {
			return err
		}
		s.childEnds, s.parentEnds = append(s.childEnds, theirs), append(s.parentEnds, ours)
		go func(input io.Reader) { _, _ = io.Copy(ours, input); _ = ours.Close() }(cmd.Stdin)
		cmd.Stdin = theirs
	}
	isShared := cmd.Stdout != nil && reflect.ValueOf(cmd.Stdout).Comparable() && cmd.Stdout == cmd.Stderr
	if cmd.Stdout, err = s.openOutput(cmd.Stdout); err != nil {
		return err
	}
	if isShared {
		cmd.Stderr = cmd.Stdout
		return nil
	}
	cmd.Stderr, err = s.openOutput(cmd.Stderr)
	return err
}

// openOutput returns the plugin's own way to w, which closes when the plugin has ended. As a child would,
// it gets a copy of a file. So the caller may close the file at once, and the reader of a pipe sees an end.
func (s *streams) openOutput(w io.Writer) (io.Writer, error) {
	file, isFile := w.(*os.File)
	if w == nil {
		return nil, nil
	} else if !isFile {
		serial := &serialWriter{to: w}
		s.outputs = append(s.outputs, serial)
		return serial, nil
	}
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	file = os.NewFile(uintptr(fd), file.Name())
	s.outputs = append(s.outputs, file)
	return file, nil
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

// Package relay moves bytes between pairs of unix stream sockets with
// splice(2), so that they don't enter this process's memory. It copies them
// only when no pipe is free or splice is refused.
//
// Call [Start] with a listening socket and a function that connects to the
// server, and end with [Relay.Drain] or [Relay.Close].
//
// One goroutine serves all connections from one epoll set. A connection costs
// two descriptors and no thread or buffer. Half-closes are passed on; ancillary
// data such as descriptors is not.
package relay

import (
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// Config describes a relay. Its functions are called from the relay's
// goroutine, and no bytes move while one runs. Only Connect is required.
type Config struct {
	// Listener is a non-blocking listening socket. The relay closes it, also
	// when Start fails.
	Listener int
	// Admit may refuse a client's connection.
	Admit func(conn int) error
	// Connect connects a fresh non-blocking socket to the server. After EAGAIN,
	// a full backlog, it is called again later.
	Connect func(socket int) error
	// Divert, if it is set, is given each connected pair of sockets to own. The relay then moves no bytes.
	Divert func(client, server int)
	// ServerClosed is called before a client is told that the server closed a
	// connection that the client was still using.
	ServerClosed func()
	// BeforeRequest is called before a client's bytes are passed on, at most once
	// in a millisecond and not while they flow in bulk.
	BeforeRequest func()
	// Greeting is shown the start of the first bytes that the server sends.
	Greeting func(start []byte)
	// Progress is called when traffic has stopped for a moment, and before the end
	// of a stream is passed on.
	Progress func(Stats)
	// Trouble is told of what the relay works around or refuses, once for each
	// kind of trouble.
	Trouble func(error)
}

// Stats counts the bytes that were delivered, in both directions.
type Stats struct{ Spliced, Copied int64 }

// Relay is a running relay. Its methods may be called from any goroutine.
type Relay struct {
	draining, closed atomic.Bool

	mu    sync.Mutex
	wake  int // an eventfd; -1 once the loop has ended
	done  chan struct{}
	stats Stats
}

// Start relays each connection that cfg.Listener accepts. It fails if there
// are not descriptors enough for one connection.
func Start(cfg Config) (*Relay, error) {
	l, err := newLoop(cfg)
	if err != nil {
		return nil, err
	}
	r := &Relay{wake: l.wake, done: make(chan struct{})}
	go func() {
		l.run(r)
		r.mu.Lock()
		l.close()
		r.wake, r.stats = -1, l.stats
		r.mu.Unlock()
		close(r.done)
	}()
	return r, nil
}

// Drain stops accepting. The channel is closed when the last connection has
// ended and all its bytes are delivered.
func (r *Relay) Drain() <-chan struct{} {
	r.draining.Store(true)
	r.wakeLoop()
	return r.done
}

// Close drops whatever connections remain and releases every descriptor.
func (r *Relay) Close() Stats {
	r.closed.Store(true)
	r.wakeLoop()
	<-r.done
	return r.stats
}

func (r *Relay) wakeLoop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.wake >= 0 {
		_, _ = unix.Write(r.wake, []byte{1, 0, 0, 0, 0, 0, 0, 0})
	}
}

// CheckSplice returns why this process can't splice between unix sockets, or
// nil. A relay works either way: it copies where it can't splice.
func CheckSplice() error {
	writer, reader, err := sock.Pair(0)
	if err != nil {
		return err
	}
	defer sock.Close(writer, reader)
	p, err := newPipe()
	if err != nil {
		return err
	}
	defer sock.Close(p.r, p.w)
	if _, err := unix.Write(writer, []byte{0}); err != nil {
		return os.NewSyscallError("write", err)
	}
	_, errno := splice(reader, p.w, 1)
	if errno == 0 {
		_, errno = splice(p.r, reader, 1)
	}
	if errno != 0 {
		return os.NewSyscallError("splice", errno)
	}
	return nil
}

package launch

import (
	"net"
	"os"
	"sync"
)

// This file is for a plugin whose sandbox carries its connections. The relay then only accepts and connects them, so
// what it would have noticed on the way is noticed here.

// socketConn is a net.Conn that needs no second descriptor, as net.FileConn would.
type socketConn struct{ *os.File }

func (socketConn) LocalAddr() net.Addr  { return &net.UnixAddr{} }
func (socketConn) RemoteAddr() net.Addr { return &net.UnixAddr{} }

// pluginConn is a connection to the plugin.
type pluginConn struct {
	socketConn
	life     *Life
	endpoint *endpoint
	greeted  sync.Once
}

// startCarrying takes over a connection that the relay has made.
func (p *Life) startCarrying(e *endpoint, host, plugin int) {
	toHost := socketConn{os.NewFile(uintptr(host), "host")}
	toPlugin := &pluginConn{socketConn: socketConn{os.NewFile(uintptr(plugin), "plugin")}, life: p, endpoint: e}
	e.carrying.Add(1)
	go func() {
		defer e.carrying.Done()
		e.carry(toHost, toPlugin)
		p.spec.Reporter.Record(Usage{RelayedBytes: e.carried.Load()}) // a host may kill this process once it sees the end
		_, _ = toHost.Close(), toPlugin.Close()
	}()
}

func (c *pluginConn) Write(data []byte) (int, error) {
	c.life.beforeRequest()
	n, err := c.File.Write(data)
	c.endpoint.carried.Add(int64(n))
	return n, err
}

func (c *pluginConn) Read(data []byte) (int, error) {
	n, err := c.File.Read(data)
	c.endpoint.carried.Add(int64(n))
	if n > 0 {
		c.greeted.Do(func() { c.life.checkGreeting(data[:n]) })
	} else {
		c.life.awaitExplanation(int(c.endpoint.server.Load()))
	}
	return n, err
}

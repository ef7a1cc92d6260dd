//go:build linux

package launcher

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/handshake"
	"github.com/plugin-shim/plugin-shim/internal/sys/await"
)

func (p *life) takeStderr(chunk []byte) {
	if len(chunk) == 0 {
		return
	}
	p.Observer.RecordOutput(chunk, true)
	p.writeStderr(chunk)
}

func (p *life) writeStderr(chunk []byte) {
	p.errMu.Lock()
	defer p.errMu.Unlock()
	_, _ = p.errOut.Write(chunk) // a host that stopped reading is no reason to fail
}

func (p *life) takeStdout(chunk []byte) {
	if await.Closed(p.announced) || p.spec.Handshake.None {
		if p.passing {
			p.Observer.RecordOutput(chunk, false)
		}
		if len(chunk) > 0 && (p.passing || p.spec.Handshake.None) {
			_, _ = p.out.Write(chunk)
		}
		return
	}
	var result handshake.Result
	if len(chunk) > 0 {
		result = p.scanner.Scan(chunk)
	} else {
		result = p.scanner.End()
	}
	if noise := result.Noise; len(noise) > 0 {
		if (result.Line != nil || len(chunk) == 0) && !bytes.HasSuffix(noise, []byte("\n")) {
			noise = append(bytes.Clone(noise), '\n') // keep the next log line whole
		}
		p.Observer.RecordOutput(noise, false)
		p.writeStderr(noise)
	}
	if result.Line == nil {
		return
	}
	p.scanner = nil
	if err := p.announce(*result.Line, result.Rest); err != nil {
		p.fail(err)
	}
	close(p.announced)
}

// addressExists tells a handshake from a log line that merely quotes one.
func addressExists(line handshake.Line) bool {
	if line.Network == "tcp" {
		return strings.Contains(line.Address, ":") && !strings.Contains(line.Address, " ")
	}
	info, err := os.Stat(line.Address)
	return err == nil && info.Mode()&os.ModeSocket != 0
}

// announce passes on the handshake, with the address that the host is to dial, and
// the output that followed it.
func (p *life) announce(line handshake.Line, rest []byte) (err error) {
	if err := p.Observer.Announced(line); err != nil {
		return err
	}
	p.mu.Lock()
	if !line.IsSocketFile() {
		_, err = p.approve(&line, "")
	} else if p.endpoint == nil {
		p.endpoint, err = p.newEndpoint(&line)
		line.Address = p.endpoint.address
	}
	p.mu.Unlock()
	if err != nil {
		return err
	}
	p.Logger.Debug("announcing the plugin", "network", line.Network, "address", line.Address)
	// This comes first, as a host may kill this process once it has the line.
	p.Reporter.Record(launch.Usage{Start: time.Since(p.began)})
	p.passing = true
	p.Observer.RecordOutput(rest, false)
	if _, err := io.WriteString(p.out, line.String()+"\n"+string(rest)); err != nil {
		return fmt.Errorf("the handshake of %s could not be passed on: %w", p.name(), err)
	}
	return nil
}

func (p *life) approve(line *handshake.Line, socket string) (launch.Carry, error) {
	if p.Sandbox == nil {
		return nil, nil
	}
	return p.Sandbox.Approve(line, socket)
}

// finalEndpoint returns the endpoint, or an empty one. After that, a late handshake
// from a child of the plugin starts no relay.
func (p *life) finalEndpoint() *endpoint {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.endpoint == nil {
		p.endpoint = &endpoint{}
	}
	return p.endpoint
}

// fail ends a plugin that can't be used.
func (p *life) fail(err error) {
	p.mu.Lock()
	p.failure = err
	p.mu.Unlock()
	p.signalled.Or(1 << unix.SIGKILL)
	p.signalAll(unix.SIGKILL)
}

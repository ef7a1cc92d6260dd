package launcher

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/command/notice"
	"github.com/plugin-shim/plugin-shim/internal/launch/handshake"
	"github.com/plugin-shim/plugin-shim/internal/sys/await"
)

func (p *Plugin) takeStderr(chunk []byte) {
	if len(chunk) == 0 {
		return
	}
	p.witness.RecordOutput(chunk, true)
	p.writeStderr(chunk)
}

func (p *Plugin) writeStderr(chunk []byte) {
	p.errMu.Lock()
	defer p.errMu.Unlock()
	_, _ = p.errOut.Write(chunk) // a host that stopped reading is no reason to fail
}

func (p *Plugin) takeStdout(chunk []byte) {
	if await.Closed(p.announced) || p.d.Handshake.None {
		if len(chunk) > 0 && (p.passing || p.d.Handshake.None) {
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
		p.witness.RecordOutput(noise, false)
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
func (p *Plugin) announce(line handshake.Line, rest []byte) (err error) {
	if err := p.witness.Announced(line); err != nil {
		return err
	}
	if err := p.checkAddress(line); err != nil {
		return err
	}
	p.mu.Lock()
	if line.IsSocketFile() && p.endpoint == nil {
		p.endpoint, err = p.newEndpoint(line.Address)
		line.Address = p.endpoint.address
	}
	p.mu.Unlock()
	if err != nil {
		return err
	}
	p.opts.Logger.Debug("announcing the plugin", "network", line.Network, "address", line.Address)
	p.record(notice.Usage{Start: time.Since(p.began)}) // first, as a host may kill this process once it has the line
	p.passing = true
	if _, err := io.WriteString(p.out, line.String()+"\n"+string(rest)); err != nil {
		return fmt.Errorf("the handshake of %s could not be passed on: %w", p.name(), err)
	}
	return nil
}

// finalEndpoint returns the endpoint, or an empty one. After that, a late handshake
// from a child of the plugin starts no relay.
func (p *Plugin) finalEndpoint() *endpoint {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.endpoint == nil {
		p.endpoint = &endpoint{}
	}
	return p.endpoint
}

// fail ends a plugin that can't be used.
func (p *Plugin) fail(err error) {
	p.mu.Lock()
	p.failure = err
	p.mu.Unlock()
	p.signalled.Or(1 << unix.SIGKILL)
	p.signalAll(unix.SIGKILL)
}

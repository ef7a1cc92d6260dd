package launch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

func (p *Life) takeStderr(chunk []byte) {
	if len(chunk) == 0 {
		return
	}
	p.spec.Observer.RecordOutput(chunk, true)
	p.writeStderr(chunk)
}

func (p *Life) writeStderr(chunk []byte) {
	p.errMu.Lock()
	defer p.errMu.Unlock()
	_, _ = p.errOut.Write(chunk) // a host that stopped reading is no reason to fail
}

func (p *Life) takeStdout(chunk []byte) {
	if p.scanner == nil {
		p.passOn(chunk)
		return
	}
	var result scanResult
	if len(chunk) > 0 {
		result = p.scanner.Scan(chunk)
	} else {
		result = p.scanner.End()
	}
	if noise := result.Noise; len(noise) > 0 {
		if (result.Line != nil || len(chunk) == 0) && !bytes.HasSuffix(noise, []byte("\n")) {
			noise = append(bytes.Clone(noise), '\n') // keep the next log line whole
		}
		p.spec.Observer.RecordOutput(noise, false)
		p.writeStderr(noise)
	}
	if result.Line == nil {
		return
	}
	p.scanner = nil
	err := p.announce(*result.Line, result.Rest)
	if err != nil {
		p.out = io.Discard
	}
	if errors.Is(err, errLate) {
		return
	} else if err != nil {
		p.fail(err)
	}
	close(p.announced)
}

// passOn takes what follows the handshake, or all the output of a plugin that prints none.
func (p *Life) passOn(chunk []byte) {
	if !p.expected.None {
		p.spec.Observer.RecordOutput(chunk, false)
	}
	if len(chunk) > 0 {
		_, _ = p.out.Write(chunk)
	}
}

// addressExists tells a handshake from a log line that merely quotes one.
func addressExists(line Handshake) bool {
	if line.Network == "tcp" {
		return strings.Contains(line.Address, ":") && !strings.Contains(line.Address, " ")
	}
	info, err := os.Stat(line.Address)
	return err == nil && info.Mode()&os.ModeSocket != 0
}

// announce passes on the handshake, with the address that the host is to dial, and
// the output that followed it.
func (p *Life) announce(line Handshake, rest []byte) error {
	if err := p.admit(&line); err != nil {
		return err
	}
	p.spec.Logger.Debug("announcing the plugin", "network", line.Network, "address", line.Address)
	// This comes first, as a host may kill this process once it has the line.
	p.spec.Reporter.Record(Usage{Start: time.Since(p.began)})
	p.spec.Observer.RecordOutput(rest, false)
	if _, err := io.WriteString(p.out, line.String()+"\n"+string(rest)); err != nil {
		return fmt.Errorf("the handshake of %s could not be passed on: %w", p.spec.Name(), err)
	}
	return nil
}

var errLate = errors.New("the plugin has ended already")

// admit has the handshake checked, and puts the relay's address in it.
func (p *Life) admit(line *Handshake) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.endpoint != nil {
		return errLate
	}
	if err := p.spec.Observer.Announced(*line); err != nil {
		return err
	}
	if !line.IsSocketFile() {
		_, err = p.approve(line, "")
		return err
	}
	p.endpoint, err = p.newEndpoint(line)
	line.Address = p.endpoint.address
	return err
}

func (p *Life) approve(line *Handshake, socket string) (Carry, error) {
	if p.spec.Sandbox == nil {
		return nil, nil
	}
	return p.spec.Sandbox.Approve(line, socket)
}

// finalEndpoint returns the endpoint, or an empty one. After that, a late handshake
// from a child of the plugin is dropped.
func (p *Life) finalEndpoint() *endpoint {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.endpoint == nil {
		p.endpoint = &endpoint{pin: -1}
	}
	return p.endpoint
}

// fail ends a plugin that can't be used.
func (p *Life) fail(err error) {
	p.mu.Lock()
	p.failure = err
	p.mu.Unlock()
	p.signalled.Or(1 << unix.SIGKILL)
	p.signalAll(unix.SIGKILL)
}

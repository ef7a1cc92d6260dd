package network

import (
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
)

// This file answers the calls that do not concern the network. They come here as a process can have only one listener.

// handOver gives a thread the file that the tracer has opened for it. See confine.HandoverFD.
func (g *gate) handOver(c *call) error {
	return g.Handover(int(c.tid), func(fd, flags int) error {
		number, err := c.give(fd, 0, flags)
		c.value = int64(number)
		return err
	})
}

// useKeyring never lets a confined plugin's call run, since the keyrings hold its user's secrets.
func (g *gate) useKeyring(c *call) error {
	use := denial.Use{Kind: denial.Call, What: "keyctl", Key: "ignore"}
	if g.Mode.Enforces {
		return denied(use)
	}
	g.Report(int(c.tid), use)
	return errProceed
}

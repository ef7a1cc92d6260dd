package launcher

import (
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/supervisor"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// This file connects a launch to its supervisor, which serves denials, connect and the audit.

// Denial is something that a policy with the key denials or connect kept from a plugin.
type Denial struct {
	// Kind is "read", "write", "connect" or "variable". After 100 different denials, one
	// of the kind "cut" counts the rest.
	Kind  string
	What  string // an absolute path without links, a destination, or a variable's name
	Count int
	Line  string // the line of a policy that would allow it
}

// Denials returns what the plugin has been denied so far. Once Wait has returned,
// only a process that it left behind can add to them.
func (p *Plugin) Denials() (denials []Denial) {
	if p.supervisor != nil {
		for _, d := range p.supervisor.Denials() {
			denials = append(denials, publicDenial(d))
		}
	}
	return denials
}

func publicDenial(d denial.Denial) Denial {
	return Denial{Kind: string(d.Kind), What: d.What, Count: d.Count, Line: d.Line()}
}

func (p *Plugin) startSupervisor() (err error) {
	w := *p.d.Supervised
	w.OwnDir, w.Programs = p.ownDir(), nil
	for _, program := range append(p.d.Supervised.Programs, p.d.Shim) {
		file, _ := paths.RealPath(paths.From(w.Dir, program))
		w.Programs = append(w.Programs, file)
	}
	if w.HostDir != "" {
		w.HostDir, _ = paths.RealPath(w.HostDir)
	}
	p.supervisor, err = supervisor.Start(p.d.Shim, &w, p.d.LeavesWatcher, p.hearSupervisor)
	return err
}

func (p *Plugin) hearSupervisor(e supervisor.Event) {
	if e.Warning != nil {
		p.warn(e.Warning)
	}
	for _, d := range e.Denials {
		switch text := denial.Text([]denial.Denial{d}); {
		case p.opts.OnDenial != nil:
			p.opts.OnDenial(publicDenial(d))
		case e.Listed && p.d.Watcher != "" || p.d.Log == hclog.Off:
		case p.d.Host != 0: // print it now, as a host may kill a wrapper at any time
			p.writeStderr([]byte(text))
		default:
			p.opts.Logger.Warn(strings.TrimSpace(text))
		}
	}
}

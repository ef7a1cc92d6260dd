package launcher

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/sandbox"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// Transport is what a host dials.
type Transport string

// The transports. Where one can't be set up, the next is used.
const (
	Abstract Transport = "abstract" // a relayed abstract socket
	Path     Transport = "path"     // a relayed socket file, for a host in another network namespace
	Direct   Transport = "direct"   // the plugin's own socket
)

// Options say how to launch a plugin. The zero value gives it a private
// directory in TMPDIR and a relayed abstract socket.
type Options struct {
	Transport Transport
	// Dir holds the private directory, instead of TMPDIR.
	Dir string
	// SharedTmp makes the plugin's TMPDIR the host's, under a short name.
	SharedTmp bool
	// Offline holds patterns, as for --offline. A plugin that matches one has no
	// network.
	Offline []string
	// Tmpfs makes the plugin's TMPDIR a tmpfs that ends with it.
	Tmpfs bool
	// Policy is the path of a policy file. A process reads each file once, so that
	// no plugin can loosen it for the next.
	Policy string
	// Helper is the path of the shim binary that sets up Offline, Tmpfs and Policy.
	// If it is empty, the running program must call netns.Init, and a policy with
	// denials or connect uses the shim on PATH.
	Helper string
	// Wrapper is a path and arguments to put before the plugin.
	Wrapper []string
	// Dedicated says that the process exists for this one plugin, which lets
	// its relay be quicker at the cost of other goroutines.
	Dedicated bool

	// Logger is told of each decision. It may be nil.
	Logger hclog.Logger
	// Notify is told what a user should see though the host won't show it, such
	// as a plugin's death by signal. If it is nil, Logger is told.
	Notify func(error)
	// OnDenial is told of each different denial, as it first happens. If it is nil, Logger is told.
	OnDenial func(Denial)

	// Decision is how shim's own commands, which have more settings than these, say
	// what applies to the plugin. Other callers leave it nil.
	Decision *sandbox.Decision
}

func (o Options) decide(cmd *exec.Cmd, inPlace bool) (sandbox.Decision, error) {
	if o.Decision != nil {
		return *o.Decision, nil
	}
	c, err := o.config()
	ownIsolation := c.Isolating()
	inheritErr := c.InheritIsolation(os.Environ())
	if err := cmp.Or(err, cmd.Err, inheritErr, c.Check()); err != nil {
		return sandbox.Decision{}, err
	}
	c.KeepOrphans, c.Run.Watcher = inPlace, ""
	facts := sandbox.Gather(c, &exec.Cmd{Path: cmd.Path, Args: cmd.Args, Dir: cmd.Dir, Env: cmd.Environ()})
	facts.Shim, facts.OtherHost = o.Helper, true
	// This program has no reason to call netns.Init for an enclosing run, and can't be a supervisor.
	if o.Helper == "" && (!ownIsolation && c.Isolating() || c.Supervises() || c.Audits()) {
		facts.Shim, err = sandbox.FindShim(c, "")
	}
	return sandbox.Resolve(c, facts), err
}

func (o Options) config() (settings.Config, error) {
	c := settings.Config{Transport: string(o.Transport), Dir: o.Dir, SharedTmp: settings.No, Tmpfs: o.Tmpfs, Wrapper: o.Wrapper}
	if o.SharedTmp {
		c.SharedTmp = settings.Yes
	}
	if !slices.Contains([]Transport{"", Abstract, Path, Direct}, o.Transport) {
		return c, fmt.Errorf("unknown transport %q", o.Transport)
	}
	for _, text := range o.Offline {
		pattern, err := policy.ParsePattern(text)
		if err != nil {
			return c, err
		}
		c.Offline = append(c.Offline, pattern)
	}
	if o.Policy != "" {
		rules, err := policy.Load(o.Policy)
		c.Policies = []policy.Policy{rules}
		return c, err
	}
	return c, nil
}

package launcher

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/glob"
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
	// Offline holds globs. A plugin whose file name matches one, in any letter
	// case, gets loopback and no other network.
	Offline []string
	// Tmpfs makes the plugin's TMPDIR a tmpfs that ends with it.
	Tmpfs bool
	// Helper is the path of the shim binary that sets up Offline and Tmpfs. If
	// it is empty, the running program must call netns.Init.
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
}

func (o *Options) complete() error {
	if o.Logger == nil {
		o.Logger = hclog.NewNullLogger()
	}
	if o.Notify == nil {
		o.Notify = func(err error) { o.Logger.Error(err.Error()) }
	}
	switch o.Transport {
	case "":
		o.Transport = Abstract
	case Abstract, Path, Direct:
	default:
		return fmt.Errorf("unknown transport %q", o.Transport)
	}
	if o.Tmpfs && o.SharedTmp {
		return errors.New("a tmpfs can't be the shared TMPDIR")
	}
	for _, pattern := range o.Offline {
		if err := glob.Check(pattern); err != nil {
			return err
		}
	}
	return nil
}

// offline also looks at programs among the arguments, since the command may be
// a sandbox that starts the plugin.
func (o *Options) offline(cmd *exec.Cmd) bool {
	matches := func(path string) bool { return len(glob.Matching(o.Offline, filepath.Base(path))) > 0 }
	return matches(cmd.Path) || slices.ContainsFunc(cmd.Args[min(1, len(cmd.Args)):], func(arg string) bool {
		if !matches(arg) {
			return false
		}
		_, err := exec.LookPath(inDir(cmd.Dir, arg))
		return err == nil
	})
}

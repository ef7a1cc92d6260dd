package goplugin

import (
	"cmp"
	"os"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/launcher"
)

// Option stands for the shim flag of the same name. It beats the variable.
type Option func(*chosen) error

// chosen is what the options and the variables ask for. It is part of Option's type, so it has no
// exported field or method.
type chosen struct {
	given    []options.Setting
	flags    options.Options // those merged with the variables
	shim     string
	onDenial func(launcher.Denial)
}

// flag returns the Option for a flag of `shim wrap`.
func flag(name, value string) Option {
	return func(c *chosen) error {
		c.given = append(c.given, options.Setting{Name: name, Value: value})
		return nil
	}
}

// Wrapper puts a command before the plugin, in place of TF_PLUGIN_WRAPPER.
// With no words, there is none.
func Wrapper(words ...string) Option { return flag("wrapper", environ.QuoteWords(words)) }

// Transport chooses what the host dials.
func Transport(t launcher.Transport) Option {
	return flag("transport", string(cmp.Or(t, launcher.Abstract)))
}

// Dir holds the plugin's private directory, instead of TMPDIR.
func Dir(dir string) Option { return flag("dir", dir) }

// SharedTmp gives the plugin the host's TMPDIR, under a short name.
func SharedTmp() Option { return flag("shared-tmp", "true") }

// Offline takes the network from a plugin that matches one of the patterns. It
// needs the shim binary.
func Offline(globs ...string) Option { return flag("offline", strings.Join(globs, ",")) }

// Tmpfs makes the plugin's TMPDIR a tmpfs that ends with it. It needs the shim
// binary.
func Tmpfs() Option { return flag("tmpfs", "true") }

// KeepOrphans lets the plugin outlive the host, which can then reattach. It
// needs the shim binary.
func KeepOrphans() Option { return flag("keep-orphans", "true") }

// Shim names the shim binary, which is otherwise looked up on PATH.
func Shim(path string) Option {
	return func(c *chosen) error { c.shim = path; return nil }
}

// OnDenial is told of each different thing that a policy
// keeps from the plugin. Without it, those go to the client's log. tell must not wait for the plugin's
// end, so call the client's Kill in another goroutine.
func OnDenial(tell func(launcher.Denial)) Option {
	return func(c *chosen) error { c.onDenial = tell; return nil }
}

// Policy confines the plugin as a policy file says. It needs the shim binary. A
// process reads each file once.
func Policy(file string) Option { return flag("policy", file) }

// resolve merges the options with the variables.
func resolve(given []Option) (c *chosen, err error) {
	c = &chosen{}
	for _, option := range given {
		if err := option(c); err != nil {
			return nil, err
		}
	}
	c.flags, err = options.Load(c.given, os.Environ(), func(f options.Flag) bool {
		return options.ForWrap(f) && f.Name != "keep-logs" || f.Name == "wrapper"
	})
	c.flags.PolicyFiles = c.flags.PolicyFiles[max(0, len(c.flags.PolicyFiles)-1):] // the last Policy counts
	c.flags.SharedTmp = cmp.Or(c.flags.SharedTmp, options.Off)
	return c, err
}

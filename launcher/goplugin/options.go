package goplugin

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/shellwords"
	"github.com/plugin-shim/plugin-shim/launcher"
)

// Option stands for the shim flag of the same name. It beats the variable.
type Option func(*chosen) error

// chosen is what the options and the variables ask for. It is part of Option's type, so it has no
// exported field or method.
type chosen struct {
	opts        launcher.Options
	keepOrphans bool
	log         hclog.Level
	given       []string // the variables that an option has beaten
}

// option returns an Option that beats a variable.
func option(variable string, set func(c *chosen)) Option {
	return func(c *chosen) error {
		c.given = append(c.given, variable)
		set(c)
		return nil
	}
}

// Wrapper puts a command before the plugin, in place of TF_PLUGIN_WRAPPER.
// With no words, there is none.
func Wrapper(words ...string) Option {
	return option("TF_PLUGIN_WRAPPER", func(c *chosen) { c.opts.Wrapper = words })
}

// Transport chooses what the host dials.
func Transport(t launcher.Transport) Option {
	return option("SHIM_TRANSPORT", func(c *chosen) { c.opts.Transport = t })
}

// Dir holds the plugin's private directory, instead of TMPDIR.
func Dir(dir string) Option {
	return option("SHIM_DIR", func(c *chosen) { c.opts.Dir = dir })
}

// SharedTmp gives the plugin the host's TMPDIR, under a short name.
func SharedTmp() Option {
	return option("SHIM_SHARED_TMP", func(c *chosen) { c.opts.SharedTmp = true })
}

// Offline takes the network from a plugin that matches one of the patterns. It
// needs the shim binary.
func Offline(globs ...string) Option {
	return option("SHIM_OFFLINE", func(c *chosen) { c.opts.Offline = append(c.opts.Offline, globs...) })
}

// Tmpfs makes the plugin's TMPDIR a tmpfs that ends with it. It needs the shim
// binary.
func Tmpfs() Option {
	return option("SHIM_TMPFS", func(c *chosen) { c.opts.Tmpfs = true })
}

// KeepOrphans lets the plugin outlive the host, which can then reattach. It
// needs the shim binary.
func KeepOrphans() Option {
	return option("SHIM_KEEP_ORPHANS", func(c *chosen) { c.keepOrphans = true })
}

// Shim names the shim binary, which is otherwise looked up on PATH.
func Shim(path string) Option {
	return option("", func(c *chosen) { c.opts.Helper = path })
}

// OnDenial is told of each different thing that a policy
// keeps from the plugin. Without it, those go to the client's log. tell must not wait for the plugin's
// end, so call the client's Kill in another goroutine.
func OnDenial(tell func(launcher.Denial)) Option {
	return option("", func(c *chosen) { c.opts.OnDenial = tell })
}

// Policy confines the plugin as a policy file says. It needs the shim binary. A
// process reads each file once.
func Policy(file string) Option {
	return func(c *chosen) error {
		if strings.TrimSpace(file) == "" {
			return errors.New("the policy's file has an empty name")
		}
		c.given, c.opts.Policy = append(c.given, "SHIM_POLICY"), strings.TrimSpace(file)
		return nil
	}
}

// resolve merges the options with the variables.
func resolve(options []Option) (*chosen, error) {
	c := &chosen{}
	for _, option := range options {
		if err := option(c); err != nil {
			return nil, err
		}
	}
	if c.opts.Tmpfs { // it also beats the variable that contradicts it
		c.given = append(c.given, "SHIM_SHARED_TMP")
	}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if !slices.Contains(c.given, name) && (strings.TrimSpace(value) != "" || name == "SHIM_POLICY") {
			if err := c.readVariable(name, value); err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return c, nil
}

func (c *chosen) readVariable(name, value string) (err error) {
	switch name {
	case "TF_PLUGIN_WRAPPER":
		c.opts.Wrapper, err = shellwords.Split(value)
	case "SHIM_TRANSPORT":
		c.opts.Transport = launcher.Transport(value)
	case "SHIM_DIR":
		c.opts.Dir = strings.TrimRight(value, "\r\n")
	case "SHIM_SHARED_TMP":
		c.opts.SharedTmp, err = environ.ParseSwitch(value)
	case "SHIM_OFFLINE":
		c.opts.Offline = []string{value}
	case "SHIM_TMPFS":
		c.opts.Tmpfs, err = environ.ParseSwitch(value)
	case "SHIM_POLICY":
		err = Policy(value)(c)
	case "SHIM_KEEP_ORPHANS":
		c.keepOrphans, err = environ.ParseSwitch(value)
	case "SHIM_LOG":
		if c.log = hclog.LevelFromString(value); c.log == hclog.NoLevel {
			err = fmt.Errorf("%q is not trace, debug, info, warn, error or off", value)
		}
	}
	return err
}

func (c *chosen) asksForIsolation() bool {
	return len(c.opts.Offline) > 0 || c.opts.Tmpfs || c.opts.Policy != ""
}

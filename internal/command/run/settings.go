package run

import (
	"fmt"
	"os"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// Settings merges flags with the variables and with what an enclosing run has
// left in the environment.
func Settings(flags []options.Setting) (settings.Config, error) {
	return settings.Merge(flags, os.Environ(), options.ForRun)
}

// IsHostName reports whether name is a usual host's, or one that the environment adds.
func IsHostName(name string) bool {
	if hosts.Named(name, nil) {
		return true
	}
	c, _ := settings.Merge(nil, os.Environ(), func(f options.Flag) bool { return f.Name == "host" })
	return hosts.Named(name, c.Hosts)
}

// CheckWrapper checks the wrapper, and removes it from c if it is shim itself.
// Flags in `shim wrap FLAGS` then count as run's own.
func CheckWrapper(c *settings.Config) error {
	if len(c.Wrapper) == 0 {
		return nil
	}
	path, args := c.Wrapper[0], c.Wrapper[1:]
	switch {
	case !strings.Contains(path, "/"):
		return &finding.Finding{
			Cause:  fmt.Sprintf("the wrapper %q is not on PATH", path),
			Remedy: "correct TF_PLUGIN_WRAPPER or --wrapper", Status: finding.StatusNotFound,
		}
	case !isShim(path):
		unfit := executable.Unfit(executable.Inspect(path))
		if unfit == nil {
			return nil
		}
		unfit.Cause = "the wrapper " + unfit.Cause
		if unfit.Status == finding.StatusNotFound {
			unfit.Remedy = "correct TF_PLUGIN_WRAPPER or --wrapper: quote a path with spaces, and note that no shell " +
				"expands ~ or $"
		}
		return unfit
	case len(args) == 0:
		return c.Absorb(nil, nil)
	case args[0] != "wrap":
		return &finding.Finding{
			Cause:  "the wrapper is shim with the arguments " + environ.QuoteWords(args),
			Remedy: "name shim alone, or 'shim wrap FLAGS'",
		}
	}
	flags, rest, err := options.ParseFlags(args[1:], options.ForWrap)
	if err == nil {
		err = c.Absorb(flags, rest)
	}
	if err != nil {
		return finding.Misuse("the wrapper: " + err.Error())
	}
	return CheckWrapper(c)
}

// isShim reports whether path leads to this program, or to what an upgrade has put in its place.
func isShim(path string) bool {
	self, _ := proc.Self()
	return paths.SameFile(path, self)
}

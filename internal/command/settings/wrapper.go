package settings

import (
	"cmp"
	"errors"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sys/shellwords"
)

func setWrapper(c *Config, value string) (err error) {
	c.Wrapper, err = shellwords.Split(value)
	if len(c.Wrapper) == 0 {
		return err
	}
	// A name that isn't found stays as it is, for the caller to report.
	if path, err := exec.LookPath(c.Wrapper[0]); err == nil || errors.Is(err, exec.ErrDot) {
		c.Wrapper[0] = path
	} else if !strings.Contains(c.Wrapper[0], "/") {
		return nil
	}
	c.Wrapper[0], err = filepath.Abs(c.Wrapper[0])
	return err
}

// Absorb replaces a wrapper that is `shim wrap FLAGS COMMAND...`. The flags set
// what this run was not given, and the command, if there is one, becomes the wrapper.
func (c *Config) Absorb(flags []Setting, command []string) error {
	c.Follow = true
	return cmp.Or(c.addWeaker(flags, nil), setWrapper(c, shellwords.Quote(command)))
}

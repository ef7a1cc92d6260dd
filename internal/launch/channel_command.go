package launch

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file is how a Go host starts `shim wrap --channel=FD`.

// NeedsShim reports whether a Go host's plugin may be isolated, by o or by a run around the host.
func NeedsShim(o options.Options) bool {
	return o.AsksForIsolation() || os.Getenv(EnclosingVariable) != ""
}

// NewChannelRequest returns a request with what ThroughShim's command line can't say.
func NewChannelRequest(cmd *exec.Cmd, o options.Options) (ChannelRequest, error) {
	request := ChannelRequest{
		Argv0: cmp.Or(cmd.Args[:min(1, len(cmd.Args))]...), ExtraFiles: len(cmd.ExtraFiles), Wrapper: o.Wrapper,
	}
	for _, file := range o.PolicyFiles {
		text, err := options.ReadPolicy(file)
		if err != nil {
			return request, err
		}
		request.Policies = append(request.Policies, text)
	}
	return request, nil
}

// ThroughShim puts `shim wrap` before the plugin that cmd starts. If cmd has no Path, wrap only checks its settings.
func ThroughShim(cmd *exec.Cmd, shim string, o options.Options, channel *os.File) {
	args := append([]string{"shim", "wrap", ChannelFlag + strconv.Itoa(3+len(cmd.ExtraFiles))}, o.Args(options.ForWrap)...)
	if cmd.Path != "" {
		args = slices.Concat(args, []string{"--", environ.AsPath(cmd.Path)}, cmd.Args[min(1, len(cmd.Args)):])
	}
	cmd.Path, cmd.Args, cmd.ExtraFiles = shim, args, append(slices.Clip(cmd.ExtraFiles), channel)
}

// FindShim returns the binary that a Go host is to use: the one that it names, the enclosing run's, or the one on PATH.
// If the enclosing run's has been replaced or removed since, it is the file that the run began as.
func FindShim(named string) (string, error) {
	enclosing, origin := os.Getenv(EnclosingVariable), proc.EnclosingOrigin()
	name := cmp.Or(named, enclosing, "shim")
	if exe := origin.Exe(); exe != "" && (name == enclosing || name == origin.Path) && !paths.SameFile(name, exe) {
		return exe, nil
	}
	path, err := exec.LookPath(name)
	if err != nil {
		cause := "isolation and KeepOrphans need the shim binary: " + err.Error()
		return "", &finding.Finding{Kind: finding.ErrNotIsolated, Cause: cause}
	}
	return filepath.Abs(path)
}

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

// ChannelArgs returns the command line of `shim wrap` for a channel at descriptor fd. Without a plugin, wrap only
// checks its settings.
func ChannelArgs(o options.Options, fd int, plugin ...string) []string {
	args := append([]string{"shim", "wrap", ChannelFlag + strconv.Itoa(fd)}, o.Args(options.ForWrap)...)
	if len(plugin) == 0 {
		return args
	}
	return slices.Concat(args, []string{"--", environ.AsPath(plugin[0])}, plugin[1:])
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

// NewChannelRequest returns a request with those settings that no flag carries.
func NewChannelRequest(o options.Options) (ChannelRequest, error) {
	request := ChannelRequest{Wrapper: o.Wrapper}
	for _, file := range o.PolicyFiles {
		text, err := options.ReadPolicy(file)
		if err != nil {
			return request, err
		}
		request.Policies = append(request.Policies, text)
	}
	return request, nil
}

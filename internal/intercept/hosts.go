package intercept

import (
	"debug/buildinfo"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/diagnose"
)

// KnownHosts are the programs that are hosts without being named as such.
var KnownHosts = []string{"terraform", "tofu", "terragrunt", "tflint", "packer"}

// Hosts are the lower-case file names of further hosts.
type Hosts []string

// Named reports whether path has the file name of a host.
func (h Hosts) Named(path string) bool {
	name := fileName(path)
	return slices.Contains(KnownHosts, name) || slices.Contains(h, name)
}

// Include reports whether executing path starts a host.
func (h Hosts) Include(path string) bool { return h.judge(path, path) != noHost }

// verdict is how sure we are of a host. Version managers borrow hosts' names.
type verdict int

const (
	noHost     verdict = iota
	likelyHost         // an old host, or a compiled version manager
	sureHost
)

// judge looks at what is executed as path, which this process can open as file.
func (h Hosts) judge(path, file string) verdict {
	resolved, err := filepath.EvalSymlinks(file)
	if err != nil {
		resolved = path
	}
	switch {
	case slices.Contains(h, fileName(path)), slices.Contains(h, fileName(resolved)):
		return sureHost
	case !h.Named(path) && !h.Named(resolved):
		return noHost
	case builtAsHost(file):
		return sureHost
	case diagnose.Inspect(file).Format == diagnose.Script:
		return noHost
	case h.Named(resolved), strings.HasPrefix(fileName(resolved), fileName(path)):
		return likelyHost
	}
	return noHost // a link to one program of many names, such as snap
}

func builtAsHost(file string) bool {
	info, err := buildinfo.ReadFile(file)
	return err == nil && slices.ContainsFunc([]string{"hashicorp/go-plugin", "hashicorp/packer", "gruntwork-io/terragrunt"},
		func(module string) bool { return strings.Contains(info.String(), module) })
}

func fileName(path string) string { return strings.ToLower(filepath.Base(path)) }

// Package hosts holds what shim knows of particular hosts and their plugins: names, commands, variables and quirks. It
// makes no system calls. Start with Classify for a host, and Identify for a plugin.
package hosts

import (
	"path/filepath"
	"slices"
	"strings"
)

// Kind is what sort of program a process runs.
type Kind int

// The kinds of program.
const (
	// Other is any program that is not listed below.
	Other Kind = iota
	// Snap is Snap's front end, which needs privileges that tracing would take away.
	Snap
	// FrontEnd stands in for a host and starts the real one, as a version manager's
	// script does.
	FrontEnd
	// Presumed is taken for a host by its name alone: the user named it, or it is
	// too old to have build information.
	Presumed
	// Terragrunt starts other hosts, directly or through scripts and plugins.
	Terragrunt
	// Known is Terraform, OpenTofu, TFLint or Packer, whatever its file is called.
	// Besides plugins it starts only the commands of a configuration.
	Known
)

// IsHost reports whether such a program is expected to start plugins itself.
func (k Kind) IsHost() bool { return k >= Presumed }

// Program is the evidence by which a program is classified.
type Program struct {
	Path     string // as it is executed
	RealPath string // with links resolved
	Go       bool   // it was written in Go
	Package  string // the import path of its main package, if its build says
	GoPlugin bool   // it links go-plugin
}

var packages = map[string]Kind{
	"github.com/hashicorp/terraform":        Known,
	"github.com/opentofu/opentofu/cmd/tofu": Known,
	"github.com/terraform-linters/tflint":   Known,
	"github.com/hashicorp/packer":           Known,
	"github.com/gruntwork-io/terragrunt":    Terragrunt,
}

// Classify says what p is. extra are the lower-case names given with --host.
func Classify(p Program, extra []string) Kind {
	named := Named(p.Path, nil) || Named(p.RealPath, nil)
	switch kind, built := packages[p.Package]; {
	case built:
		return kind
	case slices.Contains(extra, fileName(p.Path)), slices.Contains(extra, fileName(p.RealPath)):
		return Presumed
	case isTenvsTf(p):
		return FrontEnd
	case !named:
		return Other
	case fileName(p.RealPath) == "snap":
		return Snap
	case p.Go && (p.Package == "" || p.GoPlugin):
		return Presumed
	}
	return FrontEnd
}

// isTenvsTf reports whether p is tenv's tf, which starts Terraform or OpenTofu.
// Many other programs are named tf, so only its build tells.
func isTenvsTf(p Program) bool {
	return strings.HasPrefix(p.Package, "github.com/tofuutils/tenv/") && strings.HasSuffix(p.Package, "/cmd/tf")
}

var (
	names = []string{"terraform", "tofu", "opentofu", "terragrunt", "tflint", "packer"}
	// endings follow a host's name, after a separator, in the files that
	// installers and wrappers make.
	endings = []string{"bin", "wrapped", "unwrapped", "real", "orig", "linux"}
)

// Named reports whether path has a usual file name of a host, such as
// terraform, terraform1.5.7 or .terraform-wrapped, or one of the extra names.
func Named(path string, extra []string) bool {
	file := fileName(path)
	return slices.Contains(extra, file) || slices.ContainsFunc(names, func(name string) bool {
		rest, ok := strings.CutPrefix(strings.TrimLeft(file, "."), name)
		words := strings.FieldsFunc(rest, func(r rune) bool { return strings.ContainsRune("-_.@", r) })
		return ok && (len(words) == 0 || isVersion(words[0]) ||
			words[0] != rest && slices.Contains(endings, words[0]))
	})
}

// IsTerraform reports whether p is Terraform or OpenTofu.
func IsTerraform(p Program) bool {
	name := productName(p)
	return strings.HasPrefix(name, "terraform") || strings.Contains(name, "tofu")
}

// MayBePacker reports whether p may be Packer or start it. It is false only for
// the other hosts and their front ends.
func MayBePacker(p Program) bool {
	return Classify(p, nil) == Other || strings.HasPrefix(productName(p), "packer") ||
		strings.Contains(fileName(p.RealPath), "packer")
}

func productName(p Program) string {
	if packages[p.Package] == Known {
		return filepath.Base(p.Package)
	}
	return strings.TrimLeft(fileName(p.Path), ".")
}

// Failed reports whether a host's exit status means that it failed.
func Failed(args []string, status int) bool {
	const planHasChanges = 2
	detailed := slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, "-detailed-exitcode") })
	return status != 0 && (status != planHasChanges || !detailed)
}

func fileName(path string) string { return strings.ToLower(filepath.Base(path)) }

// IsConfiguration reports whether hosts read a file of this name as a configuration.
func IsConfiguration(name string) bool {
	endings := []string{".tf", ".tf.json", ".tofu", ".tofu.json", ".tfvars", ".pkr.hcl", "terragrunt.hcl"}
	return slices.ContainsFunc(endings, func(ending string) bool { return strings.HasSuffix(name, ending) })
}

// RunsBuiltIn reports whether a host that executes itself with args starts one
// of its built-in plugins.
func RunsBuiltIn(args []string) bool {
	return len(args) > 1 &&
		slices.Contains([]string{"internal-plugin", "--act-as-bundled-plugin", "execute", "plugin"}, args[1])
}

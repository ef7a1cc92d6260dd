package hosts

import (
	"cmp"
	"slices"
	"strings"
)

// Work is what a host's command does, which decides how it can be stopped without loss.
type Work int

// The kinds of work.
const (
	UnknownWork Work = iota // the host is not Terraform, OpenTofu or Packer
	Reading                 // it changes no resource and heeds no interrupt, and a provider's death fails it
	Planning                // it changes nothing, and two interrupts cancel it
	Destroying              // it only deletes
	Applying                // it may do anything
	Building                // it is Packer's
)

// WorkOf says what a program does when it is given args, which start with its own name.
func WorkOf(p Program, args []string) Work {
	switch {
	case !Classify(p, nil).IsHost():
		return UnknownWork
	case strings.HasPrefix(productName(p), "packer"):
		return Building
	case !IsTerraform(p):
		return UnknownWork
	}
	var command string
	for _, arg := range args[min(1, len(args)):] {
		if !strings.HasPrefix(arg, "-") { // such as -chdir=DIR
			command = cmp.Or(command, arg)
		}
	}
	switch {
	case slices.Contains([]string{"validate", "show", "providers", "graph", "console", "state", "import"}, command):
		return Reading
	case command == "plan":
		return Planning
	case command == "destroy", command == "apply" && slices.ContainsFunc(args, isDestroyFlag):
		return Destroying
	}
	return Applying
}

func isDestroyFlag(arg string) bool {
	return slices.Contains([]string{"-destroy", "--destroy"}, strings.TrimSuffix(arg, "=true"))
}

package hosts

import (
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

var (
	// dataCommands print what another program reads, even without a flag that asks for JSON.
	dataCommands  = []string{"console", "graph", "output", "providers", "render", "show", "state", "workspace"}
	otherCommands = []string{"apply", "build", "destroy", "import", "init", "plan", "refresh", "test", "validate"}
	// dataFormats are asked for as in -json or --format=sarif.
	dataFormats = []string{"checkstyle", "json", "junit", "machine-readable", "sarif"}
)

// PrintsData reports whether the output of a host's command is data. Callers such as Atlantis save stderr with it.
// args start with the host's own name, or with that of Terragrunt or of a script that passes them on.
func PrintsData(args, env []string) bool {
	args = args[min(1, len(args)):]
	var command string
	if i := slices.IndexFunc(args, func(arg string) bool {
		return slices.Contains(dataCommands, arg) || slices.Contains(otherCommands, arg)
	}); i >= 0 {
		command = args[i]
	}
	added := strings.Fields(environ.Get(env, "TF_CLI_ARGS") + " " + environ.Get(env, "TF_CLI_ARGS_"+command))
	return slices.Contains(dataCommands, command) || slices.ContainsFunc(slices.Concat(args, added), isDataFormat)
}

func isDataFormat(arg string) bool {
	word := strings.TrimSuffix(strings.TrimLeft(arg, "-"), "=true")
	return slices.Contains(dataFormats, strings.TrimPrefix(word, "format="))
}

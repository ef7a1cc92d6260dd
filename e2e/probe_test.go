package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// probe returns a data source and an output of this name, which hold what a bash
// script prints when the provider "external" runs it. extra are more arguments
// of the data source.
func probe(name, script string, extra ...string) string {
	script = "out=$({\n" + script + "\n} 2>&1 | base64 -w0); printf '{\"out\": \"%s\"}' \"$out\""
	return fmt.Sprintf("data \"external\" %q {\n  program = [\"bash\", \"-c\", %s]\n  %s\n}\n"+
		"output %[1]q { value = base64decode(data.external.%[1]s.result.out) }\n",
		name, hclString(script), strings.Join(extra, "\n  "))
}

func hclString(text string) string {
	return strings.NewReplacer("${", "$${", "%{", "%%{").Replace(fmt.Sprintf("%q", text))
}

// probed returns an output from the state, and removes that.
func probed(b *harness.Box, name string) string {
	b.T.Helper()
	var state struct {
		Outputs map[string]struct{ Value string }
	}
	require.NoError(b.T, json.Unmarshal([]byte(b.Read("terraform.tfstate")), &state))
	require.NoError(b.T, os.Remove(b.Path("terraform.tfstate")))
	require.Contains(b.T, state.Outputs, name)
	return strings.TrimSpace(state.Outputs[name].Value)
}

// reachOut returns a line of bash that prints whether it reaches a port of the test's.
func reachOut(b *harness.Box) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b.T, err)
	b.T.Cleanup(func() { _ = listener.Close() })
	return fmt.Sprintf("(: </dev/tcp/127.0.0.1/%d) 2>/dev/null && echo online || echo offline",
		listener.Addr().(*net.TCPAddr).Port)
}

// applying is the command that applies a configuration under `shim run MODE`.
func applying(b *harness.Box, mode []string, host ...string) []string {
	return b.Shim(mode, append(host[:len(host):len(host)], apply...)...)
}

// forTerragrunt lets Terragrunt install providers offline, and never prompt.
func forTerragrunt(b *harness.Box, host string, providers ...string) string {
	var args []string
	for _, name := range providers {
		args = append(args, "-plugin-dir="+harness.Provider(b.T, name))
	}
	b.Setenv("TG_TF_PATH="+host, "TG_NO_COLOR=true", "TG_NON_INTERACTIVE=true", "TG_TF_FORWARD_STDOUT=true",
		"TF_CLI_ARGS_init="+strings.Join(args, " "))
	return harness.Terragrunt(b.T)
}

func symlink(b *harness.Box, target, name string) string {
	b.Must("sh", "-c", `mkdir -p "$(dirname "$1")" && ln -s "$0" "$1"`, target, name)
	return b.Path(name)
}

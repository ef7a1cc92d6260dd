package portable

import (
	"cmp"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// newBox makes a box for a user other than root, with a TMPDIR that is too long for a socket.
func newBox(t *testing.T) *harness.Box { return harness.NewAs(t, harness.Unprivileged(), 150) }

// launch is one start of a plugin that runs a shell script before its handshake.
type launch struct {
	// Script may call the fake's `try`, as in `try connect unix PATH`, which
	// prints <nil> or the error. Its parent is the plugin, whose file is $0.
	Script string
	// Name is a provider's address, or with no slash a file name. It is hashicorp/x by default.
	Name string
	// Path is a plugin file that the test has made, to use instead of Name.
	Path string
	// Policy is the text of a policy file after its version. Without it there is no policy.
	Policy string
	Flags  []string // of `shim run`
	Prefix []string // a command that runs shim, such as the fake's `deny userns`
}

// outcome is how a launch ended.
type outcome struct {
	Started bool   // whether the script began
	Output  string // the script's stdout and stderr
	Stderr  string // what shim and the host said
	Status  int    // of `shim run`, which is 0 if the host could use the plugin
}

// rule returns the text of a policy's rule for hashicorp/x.
func rule(lines ...string) string {
	return "[[plugin]]\nmatch = \"hashicorp/x\"\n" + strings.Join(lines, "\n") + "\n"
}

// install puts a copy of the fake where Terraform would run a plugin of this name.
func install(b *harness.Box, name string) string {
	path := b.Path(name)
	if _, kind, isAddress := strings.Cut(name, "/"); isAddress {
		path = b.Path(".terraform/providers/registry.terraform.io/" + name + "/1.0.0/linux_" + runtime.GOARCH +
			"/terraform-provider-" + kind)
	}
	if _, err := os.Lstat(path); err != nil {
		b.Write(path, b.Read(harness.Fake(b.T)))
	}
	return path
}

// run has the fake host start the plugin under `shim run`.
func run(b *harness.Box, l launch) (o outcome) {
	b.T.Helper()
	if l.Path == "" {
		l.Path = install(b, cmp.Or(l.Name, "hashicorp/x"))
	}
	flags := append([]string{"--host", "fake"}, l.Flags...)
	if l.Policy != "" {
		flags = append(flags, "--policy", b.Write(b.Root+"/policy.toml", "version = 1\n"+l.Policy))
	}
	log := b.Write(b.Root+"/plugin.log", "")
	r := b.Run(slices.Concat(l.Prefix,
		b.Shim(flags, harness.Fake(b.T), "host", "-log", log, l.Path, "script", l.Script))...)

	before, rest, started := strings.Cut(b.Read(log), "<script>\n")
	output, after, _ := strings.Cut(rest, "</script>\n")
	return outcome{Started: started, Output: output, Stderr: before + after + r.Stderr, Status: r.Status}
}

// output is run for a launch that has to succeed. It returns the script's output.
func output(b *harness.Box, l launch) string {
	b.T.Helper()
	o := run(b, l)
	require.Zero(b.T, o.Status, "%s%s", o.Output, o.Stderr)
	return o.Output
}

// requireCleanInTheEnd checks that TMPDIR is empty once all the box's processes have
// ended. shim holds up the host's exit for that, but not as long as an emulator needs.
func requireCleanInTheEnd(b *harness.Box) {
	b.T.Helper()
	b.RequireNoSurvivors()
	b.RequireCleanTmp()
}

// landlockVersion returns the number that the kernel reports.
func landlockVersion(t *testing.T) int {
	version, err := ll.LandlockGetABIVersion()
	require.NoError(t, err)
	return version
}

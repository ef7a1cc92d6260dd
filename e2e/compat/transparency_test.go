package compat

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// take is one performance of a scenario, with or without the shim.
type take struct {
	*harness.Box
	host       []string
	transcript strings.Builder
	reattached bool // the host launches no provider
	keepsFiles bool // a provider leaves a file in TMPDIR
}

// run runs the host, requires an exit status, and records all that it printed.
func (k *take) run(status int, args ...string) harness.Result {
	k.T.Helper()
	return k.record(status, args, k.Run(slices.Concat(k.host, args)...))
}

// crashingPlan is run, for a plan in which the provider panics.
func (k *take) crashingPlan() harness.Result {
	k.T.Helper()
	args := []string{"plan"}
	return k.record(1, args, k.RunThroughCrash(slices.Concat(k.host, args)...))
}

func (k *take) record(status int, args []string, r harness.Result) harness.Result {
	k.T.Helper()
	require.Equal(k.T, status, r.Status, "%q\n%s%s", args, r.Stdout, r.Stderr)
	fmt.Fprintf(&k.transcript, "$ %s\n%s\nstderr:\n%s\n", args, r.Stdout, r.Stderr)
	return r
}

func (k *take) init(config string) {
	k.T.Helper()
	k.Write("main.tf", requireProviders("fixture")+config)
	k.run(0, "init")
}

func (k *take) apply() string { k.T.Helper(); return k.run(0, "apply", "-auto-approve").Stdout }

// recordFiles adds every state and lock file to the transcript.
func (k *take) recordFiles() {
	for _, name := range harness.Tree(k.Dir) {
		if strings.HasSuffix(name, ".tfstate") || strings.HasSuffix(name, ".lock.hcl") {
			fmt.Fprintf(&k.transcript, "%s:\n%s\n", name, k.Read(name))
		}
	}
}

// varying matches what differs between any two runs of a host.
var varying = regexp.MustCompile(strings.Join([]string{
	`"lineage": ?"[^"]+"`,
	`after (\d+m)?\d+s`,
	`/[^\s"]+/fixture\d+`,          // a temp file
	`goroutine \d+|0x[0-9a-f]+\??`, // a stack trace
	// A host words a crash by what it notices first, the exit or the closed socket.
	`Request cancelled\n\n.* was cancelled\.|Plugin did not respond\n\n(.+\n)+?details\.`,
}, "|"))

// stillWorking matches the line that a host prints for each ten seconds of a step.
var stillWorking = regexp.MustCompile(`(?m)^.*: Still \w+\.\.\. .*\n`)

// manner is how a take runs its host.
type manner int

const (
	bare manner = iota
	underShim
	underWatchingPolicy
)

// watchingPolicy gives the scenarios' providers what they use, and stops at any denial.
const watchingPolicy = `version = 1
denials = "stop"
[[plugin]]
match = "*"
env = ["FIXTURE_LAUNCHES"]
write = [".", %q]
`

// perform plays a scenario, and returns all that a user could see of it.
func perform(t *testing.T, host program, how manner, scenario func(*take)) string {
	k := &take{Box: harness.New(t, shortTmp), host: []string{host.path(t)}}
	launches, wantLaunch := k.Write(k.Root+"/launches", ""), "bare"
	var flags []string
	if how == underWatchingPolicy {
		k.Setenv("SHIM_LOG=error") // the rule is wide enough to earn a warning
		flags = []string{"--policy", k.Write(k.Root+"/policy.toml", fmt.Sprintf(watchingPolicy, launches))}
	}
	if how != bare {
		k.SetTmp(longTmp)
		k.host, wantLaunch = k.Shim(flags, k.host...), "wrapped"
	}
	k.Setenv("FIXTURE_LAUNCHES="+launches, "TF_CLI_ARGS=-no-color", "TF_IN_AUTOMATION=1")
	useMirror(k.Box, fixtureMirror(k.Box, "fixture"), "")

	scenario(k)

	if launched := slices.Compact(strings.Fields(k.Read(launches))); k.reattached {
		assert.Empty(t, launched)
	} else {
		assert.Equal(t, []string{wantLaunch}, launched)
	}
	if how != bare && !k.keepsFiles {
		awaitCleanTmp(k.Box)
	}
	k.recordFiles()
	transcript := stillWorking.ReplaceAllString(k.transcript.String(), "")
	return strings.ReplaceAll(varying.ReplaceAllString(transcript, "_"), k.Root, "ROOT")
}

var scenarios = map[string]func(*take){
	"provider configured from a data source": configuredFromDataSource,
	"two aliases":                            twoAliases,
	"RPC error in a muxed server":            rpcError,
	"provider only in a workspace's state":   workspaces,
	"temp file in a saved plan":              savedPlan,
	"TF_PLUGIN_CACHE_DIR":                    pluginCache,
	"dev_overrides":                          devOverrides,
	"TF_REATTACH_PROVIDERS":                  reattachProviders,
	"detailed exit code":                     detailedExitCode,
	"panic":                                  panicTrace,
}

// Under the shim with a long TMPDIR, a host prints, stores and returns what it
// does bare with a short one. Watching for denials changes nothing either.
func TestTransparency(t *testing.T) {
	t.Parallel()
	for _, host := range []program{terraform115, openTofu} {
		for name, scenario := range scenarios {
			t.Run(host.String()+"/"+name, func(t *testing.T) {
				t.Parallel()
				want := perform(t, host, bare, scenario)
				assert.Equal(t, want, perform(t, host, underShim, scenario))
				if host == terraform115 && name != "TF_REATTACH_PROVIDERS" { // a policy refuses what it can't confine
					assert.Equal(t, want, perform(t, host, underWatchingPolicy, scenario))
				}
			})
		}
	}
}

const oneNote = `
resource "fixture_note" "one" { text = "one" }
output "result" { value = fixture_note.one.result }
`

const oneNoteResult = `result = ":one"`

func configuredFromDataSource(k *take) {
	k.Write("label.txt", "from a file")
	k.Write("main.tf", requireProviders("fixture", "local")+oneNote+`
data "local_file" "label" { filename = "label.txt" }
provider "fixture" { label = data.local_file.label.content }
`)
	// Not recorded: init reports two providers in either order.
	k.Must(slices.Concat(k.host,
		[]string{"init", "-plugin-dir=" + k.Root + "/mirror", "-plugin-dir=" + harness.LocalProvider(k.T)})...)
	assert.Contains(k.T, k.apply(), `result = "from a file:one"`)
}

// Aliases that shared a process would share a label.
func twoAliases(k *take) {
	k.init(`
provider "fixture" {
  alias = "east"
  label = "east"
}
provider "fixture" {
  alias = "west"
  label = "west"
}
resource "fixture_note" "first" { provider = fixture.east }
resource "fixture_note" "second" {
  provider = fixture.west
  text     = fixture_note.first.result
}
resource "fixture_note" "third" {
  provider = fixture.east
  text     = fixture_note.second.result
}
output "result" { value = fixture_note.third.result }
`)
	assert.Contains(k.T, k.apply(), `result = "east:west:east:"`)
}

func rpcError(k *take) {
	const message = "the second server says no: 1|6|unix|/nowhere, 100% naïve"
	k.init(oneNote + fmt.Sprintf("provider \"fixture\" { reject = %q }\n", message))
	assert.Contains(k.T, k.run(1, "plan").Text(), "error from *main.dataSources validating provider config: "+message)
}

func workspaces(k *take) {
	k.init(oneNote)
	k.run(0, "workspace", "new", "old")
	k.apply()
	k.run(0, "workspace", "select", "default")

	k.Write("main.tf", "")
	require.NoError(k.T, os.RemoveAll(k.Path(".terraform/providers")))
	require.NoError(k.T, os.Remove(k.Path(".terraform.lock.hcl")))
	k.run(0, "init")
	assert.Contains(k.T, k.run(0, "plan").Stdout, "No changes")

	k.run(0, "workspace", "select", "old")
	// Not recorded: OpenTofu names whichever use of the missing provider it meets first.
	missing := k.Run(slices.Concat(k.host, []string{"plan"})...)
	assert.Equal(k.T, 1, missing.Status)
	assert.Contains(k.T, missing.Text(), "example.test/shim/fixture")
	k.run(0, "init")
	assert.Contains(k.T, k.run(0, "plan").Stdout, "fixture_note.one will be destroyed")
}

func savedPlan(k *take) {
	k.keepsFiles = true
	k.init(`
data "fixture_temp_file" "made" { input = "written by the plan" }
resource "fixture_note" "reader" { file = data.fixture_temp_file.made.output }
output "result" { value = fixture_note.reader.result }
`)
	k.run(0, "plan", "-out=saved")
	assert.Contains(k.T, k.run(0, "apply", "saved").Stdout, `result = ":written by the plan"`)
	assert.Regexp(k.T, `(?m)(^|/)fixture\d+$`, strings.Join(harness.Tree(k.Tmp), "\n"),
		"the file should be in the assigned TMPDIR")
}

func pluginCache(k *take) {
	cache := k.Mkdir(k.Root + "/cache")
	k.Setenv("TF_PLUGIN_CACHE_DIR=" + cache)
	k.init(oneNote)
	assert.Contains(k.T, k.apply(), oneNoteResult)

	require.NoError(k.T, os.RemoveAll(k.Path(".terraform")))
	assert.Contains(k.T, k.run(0, "init").Text(), "from the shared cache directory")
	assert.Contains(k.T, k.run(0, "plan").Stdout, "No changes")
}

func devOverrides(k *take) {
	dir := k.Root + "/dev"
	symlink(k.Box, fixtureProvider(k.T), dir+"/terraform-provider-fixture")
	useMirror(k.Box, k.Mkdir(k.Root+"/empty"), fmt.Sprintf(`dev_overrides { "example.test/shim/fixture" = %q }`, dir))
	k.Write("main.tf", requireProviders("fixture")+oneNote)
	out := k.apply()
	assert.Contains(k.T, out, "development overrides are in effect")
	assert.Contains(k.T, out, oneNoteResult)
}

func reattachProviders(k *take) {
	k.reattached = true
	provider := k.Command(fixtureProvider(k.T), "-debug")
	provider.Env = environ.With(provider.Env, "TMPDIR="+k.Mkdir(k.Root+"/debug"))
	stdout, err := provider.StdoutPipe()
	require.NoError(k.T, err)
	require.NoError(k.T, provider.Start())
	defer func() { _, _ = provider.Process.Kill(), provider.Wait() }()

	var setting string
	for lines := bufio.NewScanner(stdout); !strings.HasPrefix(setting, "TF_REATTACH_PROVIDERS="); {
		require.True(k.T, lines.Scan(), "the provider printed no TF_REATTACH_PROVIDERS")
		setting = strings.ReplaceAll(strings.TrimSpace(lines.Text()), "'", "")
	}
	k.Setenv(setting)
	k.init(oneNote)
	assert.Contains(k.T, k.apply(), oneNoteResult)
}

func detailedExitCode(k *take) {
	k.init(oneNote)
	k.run(2, "plan", "-detailed-exitcode")
	k.apply()
	k.run(0, "plan", "-detailed-exitcode")
	k.run(1, "plan", "-detailed-exitcode", "-var=undeclared=1")
}

func panicTrace(k *take) {
	k.init(`data "fixture_panic" "now" { input = "the provider gives up" }`)
	var trace string
	if filepath.Base(k.host[len(k.host)-1]) == openTofu.file {
		// OpenTofu shows the trace only in its log.
		k.Setenv("TF_LOG=error", "TF_LOG_PATH="+k.Root+"/log")
		k.crashingPlan()
		trace = k.Read(k.Root + "/log")
	} else {
		trace = k.crashingPlan().Stderr
		assert.Contains(k.T, trace, "plugin crashed!")
	}
	assert.Contains(k.T, trace, "panic: the provider gives up")
	assert.Contains(k.T, trace, "main.(*dataSources).ReadDataSource")
}

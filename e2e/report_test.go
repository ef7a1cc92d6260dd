package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// cost is the JSON that scripts rely on, spelled out apart from the code that writes it.
type cost struct {
	Name     string  `json:"name"`
	Launches int     `json:"launches"`
	Failures int     `json:"failures"`
	Start    float64 `json:"start_seconds"`
	CPU      float64 `json:"cpu_seconds"`
	Memory   float64 `json:"peak_memory_bytes"`
	Relayed  int     `json:"relayed_bytes"`

	AtOnce      int        `json:"peak_processes"`
	TotalMemory float64    `json:"peak_total_memory_bytes"`
	Denials     []struct{} `json:"denials"`
}

var toFile = flags("--report-file", "report.json")

func costs(b *harness.Box) []cost {
	var report struct {
		Plugins []cost `json:"plugins"`
	}
	decoder := json.NewDecoder(strings.NewReader(b.Read("report.json")))
	decoder.DisallowUnknownFields()
	require.NoError(b.T, decoder.Decode(&report))
	require.NotNil(b.T, report.Plugins)
	return report.Plugins
}

func TestTheReportAgreesWithTime(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 150), harness.NewTerraform(t)
	const hog = `head -c 150M /dev/zero | tr '\0' x | tail -n 1 | wc -c; for ((i = 0; i < 200000; i++)); do :; done`
	b.InitWith(tf, harness.LocalFile+probe("hog", hog), "external", "local")
	timed := b.Script("timed", harness.Need(t, "time")+` -a -o "${1##*/}.time" -f '%U %S %M' "$@"`)
	r := b.Must(b.Shim(append(flags("--report", "--wrapper", timed), toFile...), tf, "plan")...)
	require.Regexp(t, `^PLUGIN +LAUNCHES +FAILURES +START +CPU +PEAK MEMORY +RELAYED +AT ONCE +TOTAL MEMORY\n`+
		`hashicorp/external .* MiB .*\nhashicorp/local .*\n$`, r.Stderr)
	require.NotContains(t, r.Stdout, "LAUNCHES")

	for _, got := range costs(b) {
		var want cost
		for line := range strings.Lines(b.Read(filepath.Base(harness.ProviderFile(t, filepath.Base(got.Name))) + ".time")) {
			var user, system, kib float64
			_, err := fmt.Sscan(line, &user, &system, &kib)
			require.NoError(t, err)
			want.Launches, want.CPU, want.Memory = want.Launches+1, want.CPU+user+system, max(want.Memory, kib*1024)
		}
		require.Equal(t, [2]int{want.Launches, 0}, [2]int{got.Launches, got.Failures})
		require.InDelta(t, want.CPU, got.CPU, 0.04*float64(want.Launches), "time rounds down, and is counted itself")
		require.Equal(t, want.Memory, got.Memory)
		require.Positive(t, got.Start)
		require.Positive(t, got.Relayed)
	}
}

func TestTheReportCountsKilledLaunches(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	b.Must(fakeHost(b, toFile, "-bytes=500000", harness.Fake(t))...) // this host kills the wrapper
	got := costs(b)[0]
	require.Equal(t, cost{"fake", 1, 0, got.Start, got.CPU, got.Memory, 1_000_000, 1, got.Memory, []struct{}{}}, got)
	require.Positive(t, got.Start*got.CPU*got.Memory)

	host, _, _ := holdHost(b, toFile, harness.Fake(t))
	require.NoError(t, host.Process.Kill())
	require.Equal(t, 128+9, host.Status())
	require.Positive(t, costs(b)[0].CPU)

	require.Equal(t, 1, b.Run(fakeHost(b, toFile, b.Script("broken", "sleep 0.2; exit 3"))...).Status)
	require.GreaterOrEqual(t, costs(b)[0].Start, 0.2, "a start that fails takes time too")
	require.Equal(t, [2]int{1, 1}, [2]int{costs(b)[0].Launches, costs(b)[0].Failures})
	require.Equal(t, 7, b.Run(b.Shim(toFile, "sh", "-c", "exit 7")...).Status)
	require.Empty(t, costs(b))
}

func TestTheReportCoversNestedHosts(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 150), harness.NewTerraform(t)
	for _, unit := range []string{"units/a", "units/b"} {
		b.Write(unit+"/main.tf", harness.LocalFile)
		b.Write(unit+"/terragrunt.hcl", "")
	}
	b.InitWith(tf, harness.LocalFile, "local")
	b.Write("outer/main.tf",
		"resource \"terraform_data\" \"d\" {\n provisioner \"local-exec\" { command = \"cd ..; terraform plan\" }\n}")
	wrapper, calls := counting(b, b.Root+"/wrapper")
	b.Setenv("SHIM_REPORT=1", "SHIM_REPORT_FILE=report.json", "TF_PLUGIN_WRAPPER="+wrapper, "TG_WORKING_DIR=units",
		"PATH="+linkDir(b, "links", harness.Shim(t))+":"+filepath.Dir(tf)+":/usr/bin:/bin")
	for name, argv := range map[string][]string{
		"Terragrunt":             {forTerragrunt(b, tf, "local"), "run", "--all", "plan"},
		"Terragrunt and links":   {"env", "TG_TF_PATH=terraform", harness.Terragrunt(t), "run", "--all", "plan"},
		"a script's last run":    {"sh", "-c", "terraform validate; " + tf + " validate; exec terraform plan"},
		"a provisioner's run":    slices.Concat([]string{tf, "-chdir=outer"}, apply),
		"a run directly in it":   b.Shim(nil, b.Shim(nil, tf, "plan")...),
		"a host in a subprocess": {"sh", "-c", tf + " plan | cat"},
	} {
		// A shell reads the file as soon as shim returns, with no pipe to wait for.
		b.Must(append([]string{"sh", "-c", `"$@" >out 2>err; cp report.json copy; sleep 0.1; cp copy report.json`, "sh"},
			b.Shim(nil, argv...)...)...)
		require.Len(t, costs(b), 1, name)
		require.Equal(t, calls(), costs(b)[0].Launches, name)
		require.Equal(t, 1, strings.Count(b.Read("out")+b.Read("err"), "LAUNCHES"), name)
		b.RequireNoSurvivors()
	}
}

func TestTheReportNeverEmptiesALog(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	for _, script := range []string{
		`"$0" run --report-file /dev/stderr true 2>>log`, `"$0" run --report-file log true >>log`,
	} {
		b.Write("log", "earlier\n")
		require.Equal(t, 125, b.Run("sh", "-c", script, harness.Shim(t)).Status)
		require.True(t, strings.HasPrefix(b.Read("log"), "earlier\n"))
	}
	require.Contains(t, b.Must(b.Shim(flags("--report", "--keep-orphans"), "true")...).Stderr, "can only count launches")
}

func TestAPluginThatIsKilledAfterItsHandshakeIsNoFailure(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	b.Must(b.Shim(append(flags("--host=fake"), toFile...), harness.Fake(t), "impatient", "100", harness.Fake(t))...)
	require.Equal(t, [2]int{100, 0}, [2]int{costs(b)[0].Launches, costs(b)[0].Failures})
}

func TestTheReportGoesToAnInheritedDescriptor(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	b.Must(append([]string{"sh", "-c", `"$@" 7>report.json`, "sh"},
		fakeHost(b, flags("--report-file=/dev/fd/7"), harness.Fake(t))...)...)
	require.Equal(t, 1, costs(b)[0].Launches)
}

func TestAReportThatTheJobRemovesIsMadeAgain(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	b.Must(b.Shim(toFile, "rm", "report.json")...)
	require.Empty(t, costs(b))
}

// aliases returns a configuration in which so many copies of the provider "external" run
// a script at once.
func aliases(count int, script string) (config string) {
	for i := range count {
		wait := fmt.Sprintf(`: >%d.runs; until [ "$(ls *.runs | wc -l)" = %d ]; do sleep 0.05; done; `, i, count)
		config += fmt.Sprintf("provider \"external\" { alias = \"a%d\" }\n", i) +
			probe(fmt.Sprint("d", i), wait+script, fmt.Sprint("provider = external.a", i))
	}
	return config
}

func TestTheReportAddsUpAliases(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 150), harness.NewTerraform(t)
	b.InitWith(tf, aliases(3, ""), "external")
	b.Must(b.Shim(toFile, tf, "plan")...)
	got := costs(b)[0]
	require.Equal(t, 3, got.AtOnce)
	require.Greater(t, got.Launches, 3)
	require.InDelta(t, 2.5*got.Memory, got.TotalMemory, 0.5*got.Memory)
}

package bench

import (
	"testing"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func BenchmarkAudit(t *testing.B) {
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.Init(tf, `resource "terraform_data" "d" { count = 150 }`)
	for title, r := range map[string]*race{
		"150 terraform_data": newRace(b, "150 to add", tf, "plan"), "150 local_files": planRace(t, tf, 150),
	} {
		r.add("--audit", harness.Shim(t), "run", "--audit", r.Root+"/policy.toml", "--")
		r.time(*rounds).print("An audited plan of "+title+", s", r.names, "--audit")
	}
}

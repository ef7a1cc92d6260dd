package bench

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// BenchmarkAWS plans with the real provider against moto. Those plans are long, so it takes fewer rounds,
// unless AWS_ROUNDS says how many.
func BenchmarkAWS(t *testing.B) {
	if harness.InOwnNetwork(t) {
		return
	}
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	harness.StartAWS(t).Init(b, tf, "api.example.test", harness.AWSResources(41))
	r := newRace(b, "41 to add", tf, "plan")
	const rule = "version = 1\n[[plugin]]\nmatch = \"hashicorp/aws\"\nenv = [\"AWS_*\"]\n"
	const tuned = "with GOGC=400"
	r.addRun(supervised, harness.Shim(t), rule, "--report-file", supervised)
	r.addRun(connecting, harness.Shim(t), rule+connectKey)
	r.addRun(tuned, harness.Shim(t), rule+`set = { GOGC = "400" }`, "--report-file", tuned)
	chosen, _ := strconv.Atoi(os.Getenv("AWS_ROUNDS"))
	wall := r.run("The AWS provider against moto, plan of 41 resources", cmp.Or(chosen, *rounds/3+1))
	wall.print("The default policy over plain shim run, s", []string{thisBuild}, supervised)
	wall.print("The cost of connect, s", []string{"bare", supervised}, connecting)
	wall.print("The gain from GOGC=400 for the provider, s", []string{supervised}, tuned)
	for _, name := range []string{supervised, tuned} {
		var report struct {
			Plugins []struct {
				Memory int `json:"peak_memory_bytes"`
			}
		}
		require.NoError(t, json.Unmarshal([]byte(b.Read(name)), &report))
		fmt.Printf("  The provider's peak memory in the last round, %s: %d MiB\n", name, report.Plugins[0].Memory>>20)
	}
}

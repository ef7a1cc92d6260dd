package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// The promise of these tests: after a stop, every object that exists is in the state, and the state claims no change
// that did not happen. fixtures/provider/sdk/objects.go describes the objects and their traits.

// objects is a working directory whose resources are sdk_objects.
type objects struct {
	*harness.Box
	tf, sdk string
}

func newObjects(t *testing.T, tf, sdk string) objects {
	o := objects{harness.NewAs(t, harness.Unprivileged(), 40), tf, sdk}
	o.Setenv("TF_CLI_ARGS=-no-color")
	o.Write("secret", "made-up")
	o.Mkdir("cloud")
	o.Mkdir("traits")
	return o
}

// object returns a resource, given as "NAME GENERATION CONTENT", which is also the text of its file.
func object(text string, createFirst bool) string {
	words := strings.Fields(text)
	return fmt.Sprintf(`resource "sdk_object" %q {
  name       = %[1]q
  generation = %q
  content    = %q
  lifecycle { create_before_destroy = %t }
}
`, words[0], words[1], words[2], createFirst)
}

func (o objects) configure(resources ...string) { o.InitSDK(o.tf, o.sdk, strings.Join(resources, "")) }

// policy gives the provider all but the file "secret", and these paths to read.
func (o objects) policy(more ...string) []string {
	return withPolicy(o.Box, fmt.Sprintf("match = \"*\"\nwrite = [\"cloud\"]\nread = [\"%s\"]",
		strings.Join(append(more, "traits"), `", "`)))
}

// existing returns the text of each object by its id.
func (o objects) existing() map[string]string {
	texts := map[string]string{}
	for _, id := range harness.Tree(o.Path("cloud")) {
		texts[id] = o.Read("cloud/" + id)
	}
	return texts
}

// recorded is existing, as the state has it. It says nothing of the text of a tainted object.
func (o objects) recorded() map[string]string {
	var state struct {
		Resources []struct {
			Instances []struct {
				Status     string
				Attributes struct{ ID, Name, Generation, Content string }
			}
		}
	}
	require.NoError(o.T, json.Unmarshal([]byte(o.Read("terraform.tfstate")), &state))
	texts := map[string]string{}
	for _, resource := range state.Resources {
		for _, instance := range resource.Instances {
			a := instance.Attributes
			texts[a.ID] = a.Name + " " + a.Generation + " " + a.Content
			if instance.Status == "tainted" {
				texts[a.ID] = "tainted"
			}
		}
	}
	return texts
}

// stop runs a command that is denied something. The objects that wait go on a while after the host's interrupt.
func (o objects) stop(wait time.Duration, flags []string, args ...string) (output string) {
	o.Write("output", "")
	toFile := []string{"sh", "-c", `exec "$@" >output 2>&1`, "sh"}
	host := o.Start(append(toFile, o.Shim(append(o.policy(), flags...), append([]string{o.tf}, args...)...)...)...)
	for harness.Alive(host.Process.Pid) && !strings.Contains(o.Read("output"), "Interrupt received") {
		time.Sleep(20 * time.Millisecond)
	}
	time.Sleep(wait)
	o.Write("traits/go", "")
	require.Equal(o.T, 1, host.Status(), o.Read("output"))
	require.Contains(o.T, o.Read("output"), "was stopped, as its policy denied")
	return harness.Result{Stdout: o.Read("output")}.Text()
}

// requireTruth checks the promise. before is what existed before the stopped command.
func (o objects) requireTruth(before map[string]string) {
	o.T.Helper()
	recorded, existing := o.recorded(), o.existing()
	for id, text := range existing {
		require.Contains(o.T, recorded, id, "%s exists, and is not in the state\n%s", text, o.Read("output"))
	}
	for id, text := range recorded {
		require.Contains(o.T, []string{existing[id], before[id], "tainted"}, text, o.Read("output"))
	}
}

func TestAfterAStopTheStateTellsTheTruth(t *testing.T) {
	t.Parallel()
	hosts := map[string]func(testing.TB) string{"Terraform": harness.NewTerraform, "OpenTofu": harness.OpenTofu}
	for _, host := range slices.Sorted(maps.Keys(hosts)) {
		for _, sdk := range []string{"framework", "sdkv2"} {
			for i, transport := range []string{"abstract", "path", "direct"} {
				n := *stressSeed + uint64(i)
				t.Run(fmt.Sprintf("%s, %s, %s, seed %d", host, sdk, transport, n), func(t *testing.T) {
					t.Parallel()
					random := rand.New(rand.NewPCG(n, uint64(len(host+sdk))))
					stopAMixedApply(newObjects(t, hosts[host](t), sdk), random, flags("--transport", transport))
				})
			}
		}
	}
}

func stopAMixedApply(o objects, random *rand.Rand, flags []string) {
	// Each has an object's generation and content, before and after.
	changes := [][2]string{{"", "1 a"}, {"1 a", "1 b"}, {"1 a", ""}, {"1 a", "2 a"}, {"1 a", "2 b"}}
	traits := []string{"", "denied", "denied", "stubborn", "patient", "stubborn denied"}
	var before, after, wanted []string
	chosen := map[string]string{}
	for i := range 3 * len(changes) {
		name, change, createFirst := fmt.Sprint("o", i), changes[i%len(changes)], random.IntN(2) == 0
		chosen[name] = traits[random.IntN(len(traits))]
		if change[0] != "" {
			before = append(before, object(name+" "+change[0], createFirst))
		}
		if change[1] != "" {
			after, wanted = append(after, object(name+" "+change[1], createFirst)), append(wanted, name+" "+change[1])
		}
	}
	chosen[fmt.Sprint("o", random.IntN(2))] = "denied" // these two wait for no other
	o.configure(before...)
	o.Must(append([]string{o.tf}, apply...)...)
	existed := o.existing()

	for name, words := range chosen {
		o.Write("traits/"+name, words)
	}
	o.configure(after...)
	o.stop(time.Duration(random.IntN(1500))*time.Millisecond, flags, "apply", "-auto-approve", "-parallelism=30")
	o.requireTruth(existed)

	mended := o.policy("secret") // the manual's steps
	o.Must(o.Shim(mended, o.tf, "plan", "-out=next.plan")...)
	o.Must(o.Shim(mended, o.tf, "apply", "next.plan")...)
	require.ElementsMatch(o.T, wanted, slices.Collect(maps.Values(o.existing())))
	require.Equal(o.T, o.existing(), o.recorded())
}

// The wait is longer than any for which shim holds a call on an idle machine.
func TestASlowCreationOutlastsAnotherResourcesDeniedRemoval(t *testing.T) {
	t.Parallel()
	o := newObjects(t, harness.Terraform(t), "sdkv2")
	o.Write("traits/slow", "stubborn")
	o.Write("traits/other", "unlinking")
	o.configure(object("slow 1 a", false), object("other 1 a", false))
	o.stop(8*time.Second, nil, apply...)
	o.requireTruth(nil)
	require.ElementsMatch(t, []string{"slow 1 a", "tainted"}, slices.Collect(maps.Values(o.recorded())))
}

func TestAStopSaysWhatItMeansForTheCommand(t *testing.T) {
	t.Parallel()
	o := newObjects(t, harness.NewTerraform(t), "framework")
	o.configure(object("x 1 a", false))
	o.Must(append([]string{o.tf}, apply...)...)
	existed := o.existing()
	const explained = `a "Plugin error" below is a reply that shim withheld, so that the state keeps what it had`

	o.Write("traits/x", "denied")
	output := o.stop(0, nil, "destroy", "-auto-approve")
	require.Regexp(t, "may be tainted; "+explained+".*Error: Plugin error .* shim withheld the provider's reply", output)
	require.Equal(t, existed, o.recorded())

	require.NoError(t, os.Symlink("../secret", o.Path("traits/reads-need"))) // denied that, a read finds no object
	output = o.stop(0, nil, "refresh")
	require.Contains(t, output, "as by one Ctrl-C; "+explained)
	require.Equal(t, existed, o.recorded())
}

// The host validates, and so calls functions, with the state locked and before it heeds an interrupt.
func TestAStoppedPlanUnlocksASlowBackend(t *testing.T) {
	eachCheckingHost(t, func(t *testing.T, b *harness.Box, tf string) {
		var locked, wasLocked atomic.Bool
		backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body) // so that the server notices a client that leaves
			select {
			case <-r.Context().Done():
			case <-time.After(500 * time.Millisecond):
				switch r.Method {
				case "LOCK", "UNLOCK":
					locked.Store(r.Method == "LOCK")
					wasLocked.Store(true)
				case http.MethodGet:
					w.WriteHeader(http.StatusNotFound)
				}
			}
		}))
		defer backend.Close()
		b.InitSDK(tf, "framework", fmt.Sprintf(`terraform {
  backend "http" {
    address        = %q
    lock_address   = %[1]q
    unlock_address = %[1]q
  }
}
output "o" { value = provider::sdk::secret() }`, backend.URL))
		r := b.Run(b.Shim(withPolicy(b, `match = "*"`), tf, "plan", "-out=saved")...)
		require.Equal(t, 1, r.Status, r.Text())
		require.Contains(t, r.Stderr, "the plan was cancelled")
		require.NoFileExists(t, b.Path("saved"))
		require.True(t, wasLocked.Load())
		require.False(t, locked.Load(), r.Text())
	})
}

// knock prints, for each address in the file "addresses", whether HTTP/2 is served there to a stranger.
const knock = `import json, socket, ssl
def served(address, tls):
    try:
        s = socket.socket(socket.AF_UNIX)
        s.connect(address.replace("@", "\0"))
        if tls:
            context = ssl._create_unverified_context()
            context.set_alpn_protocols(["h2"])
            s = context.wrap_socket(s)
        s.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0")
        return s.recv(9)[3:4] == b"\4"
    except OSError:
        return False
print(json.dumps({"served": str([served(a, False) or served(a, True) for a in open("addresses").read().split()])}))
`

func TestNobodyButTheHostCanUseAProviderWhoseRepliesAreRead(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	const python = "/usr/bin/python3"
	harness.Need(t, python)
	// Without the host's TLS, the same knock is answered.
	for noTLS, want := range map[string]string{"": "[False, False]", "1": "[True, True]"} {
		o := newObjects(t, harness.NewTerraform(t), "framework")
		o.Setenv("TF_DISABLE_PLUGIN_TLS="+noTLS, "TF_LOG=debug", "TF_LOG_PATH=log")
		o.Write("knock.py", knock)
		o.Write("traits/x", "patient")
		o.configure(object("x 1 a", false))
		host := o.Start(applying(o.Box, append(o.policy(), "--log=debug", "--transport=path"), o.tf)...)
		harness.Eventually(t, "nothing is made", func() bool { return len(harness.Tree(o.Path("cloud"))) > 0 })
		addresses := matches(` address=\S+`, o.Read("log")) // of each launch
		addresses = addresses[len(addresses)-2:]
		require.NotEqual(t, addresses[0], addresses[1], "the provider's own, and the relay's")
		o.Write("addresses", strings.ReplaceAll(strings.Join(addresses, ""), "address=", ""))

		require.Contains(t, o.Must(python, "knock.py").Stdout, want, "the same user, unconfined")
		stranger := *o.Box
		stranger.UID = harness.StrangerID
		require.Contains(t, stranger.Must(python, "knock.py").Stdout, "[False, False]", "another user")

		other := harness.NewAs(t, o.UID, 40)
		other.InitWith(o.tf, fmt.Sprintf(`data "external" "e" {
  program     = [%q, "knock.py"]
  working_dir = %q
}
output "served" { value = data.external.e.result.served }`, python, o.Dir), "external")
		widest := withPolicy(other, "match = \"*\"\ndenials = \"off\"\nwrite = [\"/tmp\"]")
		require.Contains(t, other.Must(other.Shim(widest, o.tf, "plan")...).Stdout, want, "another confined plugin")

		o.Write("traits/go", "")
		require.Zero(t, host.Status(), host.Errors.String())
	}
}

func TestWrapAloneRefusesACommandThatItCouldNotStopSafely(t *testing.T) {
	t.Parallel()
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	policy := withPolicy(b, "match = \"*\"\nwrite = [\"out\"]")[1]
	b.Script("mirror"+providerFile, fmt.Sprintf("exec %s wrap --policy %s %s", harness.Shim(t), policy, realProvider(t)))
	b.Init(tf, strings.Replace(harness.LocalFile, "hello.txt", b.Mkdir("out")+"/f", 1), b.Path("mirror"))
	b.Write("a.tftest.hcl", `run "first" {}`)
	for _, command := range [][]string{{"test"}, apply} {
		r := b.Run(append([]string{tf}, command...)...)
		require.Equal(t, 1, r.Status, r.Text())
		require.Contains(t, r.Text(), "start the host with shim run")
		require.NoFileExists(t, b.Path("out/f"))
	}
	b.Must(tf, "plan")
	b.Must(applying(b, nil, tf)...)
	require.FileExists(t, b.Path("out/f"))
}

func TestAStopUnderTerraform011KeepsCreationsAndSaysWhatItCantDo(t *testing.T) {
	t.Parallel()
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.Tool(t, "terraform=0.11.14")+"/bin/terraform"
	b.Init(tf, `resource "local_file" "made" {
  filename = "`+b.Mkdir("out")+`/made"
  content  = "x"
}
resource "local_file" "denied" {
  filename   = "denied"
  content    = "x"
  depends_on = ["local_file.made"]
}`, harness.Tool(t, "terraform-provider-local=1.1.0")+"/bin")
	r := b.Run(applying(b, withPolicy(b, "match = \"*\"\nwrite = [\"out\"]"), tf)...)
	require.Equal(t, 1, r.Status, r.Text())
	require.Contains(t, r.Stderr, "shim can't read this host's calls, so check each update or deletion")
	require.Contains(t, b.Read("terraform.tfstate"), "local_file.made")
}

// shim makes a certificate in order to read the replies, and its Go settings are the host's.
func TestRepliesAreReadInFIPSOnlyMode(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.InitWith(tf, `resource "random_pet" "made" {}`, "random")
	b.Setenv("GODEBUG=fips140=only,tlsmlkem=0")
	b.Must(applying(b, withPolicy(b, "match = \"*\"\nenv = [\"GODEBUG\"]"), tf)...)
	require.Contains(t, b.Read("terraform.tfstate"), "random_pet")
}

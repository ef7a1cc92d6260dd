package cloud

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// stopScene is a configuration of three instances, which take ten seconds to come up, and of something that is denied.
type stopScene struct {
	*harness.Box
	mock *harness.AWS
	tag  string // tells its instances from those of other scenes
	host *harness.Process
}

// In a scene's configuration, DIR stands for its directory.
const (
	threeInstances = `resource "aws_instance" "i" {
  count         = 3
  ami           = "ami-12c6146b"
  instance_type = "t2.micro"
  tags          = { Name = "TAG" }
}
resource "terraform_data" "later" { depends_on = [aws_instance.i] }
`
	// The gate lets the test choose the moment of the denial.
	gate = `resource "terraform_data" "gate" {
  provisioner "local-exec" { command = "until [ -e DIR/go ]; do sleep 0.1; done" }
}
`
	deniedObject = `resource "aws_s3_object" "o" {
  depends_on = [terraform_data.gate]
  bucket     = "existing"
  key        = "TAG"
  source     = "DIR/secret"
}
`
	// This one is in flight until the test closes the pipe, and is then denied.
	deniedFile = `resource "local_file" "f" {
  source   = "DIR/pipe"
  filename = "DIR/unwritable"
}
`
	interrupted = "the run was interrupted as by one Ctrl-C: what it has made is in the state, " +
		"but resources in flight may be tainted; a \"Plugin error\" below is a reply that shim withheld, " +
		"so that the state keeps what it had"
)

func newStopScene(t *testing.T, mock *harness.AWS, tf, config string) *stopScene {
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	s := &stopScene{Box: b, mock: mock, tag: strings.TrimPrefix(b.Root, "/tmp/")}
	url := "http://localhost:" + mock.Port
	b.Setenv("AWS_ACCESS_KEY_ID=made-up-id", "AWS_SECRET_ACCESS_KEY=made-up-key", "AWS_EC2_METADATA_DISABLED=true",
		"AWS_ENDPOINT_URL="+url, "TF_CLI_ARGS=-no-color", "TG_TF_PATH="+tf,
		"TF_CLI_ARGS_init=-plugin-dir="+harness.AWSProvider(t)+" -plugin-dir="+harness.Provider(t, "local"))
	b.Write("secret", "made-up")
	b.Must("mkfifo", b.Root+"/pipe")
	b.Write("terragrunt.hcl", "")
	b.Init(tf, strings.NewReplacer("DIR/pipe", b.Root+"/pipe", "DIR", b.Dir, "TAG", s.tag).Replace(
		harness.Require("aws", "local")+config+`terraform {
  backend "local" { path = "DIR/terraform.tfstate" }
}
provider "aws" {
  region            = "us-east-1"
  s3_use_path_style = true
}`))
	b.Write(b.Root+"/policy.toml", fmt.Sprintf(`version = 1
denials = "stop"
[[plugin]]
match = "hashicorp/aws"
env = ["AWS_*"]
connect = ["localhost:%s"]
[[plugin]]
match = "hashicorp/local"
read = [%q, "made"]
`, mock.Port, b.Root+"/pipe"))
	return s
}

// start runs the host under the policy, in a process group of its own.
func (s *stopScene) start(argv ...string) {
	toFile := []string{"setsid", "sh", "-c", `exec "$@" >>output 2>&1`, "sh"}
	s.Write("output", "")
	s.host = s.Start(append(toFile, s.Shim([]string{"--policy", s.Root + "/policy.toml"}, argv...)...)...)
}

func (s *stopScene) output() string { return harness.Result{Stdout: s.Read("output")}.Text() }

// await is harness.Eventually for a step that takes as long as the host does.
func (s *stopScene) await(what string, done func() bool) {
	s.T.Helper()
	for !done() {
		require.True(s.T, harness.Alive(s.host.Process.Pid) || done(), "%s\n%s", what, s.Read("output"))
		s.Must("sleep", "0.2")
	}
}

func (s *stopScene) awaitOutput(text string) {
	s.T.Helper()
	s.await("the host never says "+text, func() bool { return strings.Contains(s.output(), text) })
}

func (s *stopScene) awaitInstances() {
	s.T.Helper()
	s.await("the instances are never made", func() bool { return len(s.instancesInMock()) == 3 })
}

// holdFile returns once the local provider is at work on deniedFile. Closing the pipe lets it go on.
func (s *stopScene) holdFile() (pipe *os.File) {
	s.await("the file is never started", func() bool {
		pipe, _ = os.OpenFile(s.Root+"/pipe", os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return pipe != nil
	})
	return pipe
}

func (s *stopScene) ctrlC() { require.NoError(s.T, syscall.Kill(-s.host.Process.Pid, syscall.SIGINT)) }

func askMock(t testing.TB, mock *harness.AWS, service, method, path string) string {
	request, err := http.NewRequest(method, "http://127.0.0.1:"+mock.Port+path, nil)
	require.NoError(t, err)
	request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=made-up/20260101/us-east-1/"+service+"/aws4_request")
	answer, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer func() { _ = answer.Body.Close() }()
	body, err := io.ReadAll(answer.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, answer.StatusCode, "%s", body)
	return string(body)
}

func instanceIDs(text string) []string {
	return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`\bi-[0-9a-f]{17}\b`).FindAllString(text, -1))))
}

func (s *stopScene) instancesInMock() []string {
	return instanceIDs(askMock(s.T, s.mock, "ec2", http.MethodGet, "/?Action=DescribeInstances&Version=2016-11-15"+
		"&Filter.1.Name=instance-state-name&Filter.1.Value.1=running&Filter.2.Name=tag:Name&Filter.2.Value.1="+s.tag))
}

func (s *stopScene) state() string {
	text, _ := os.ReadFile(s.Path("terraform.tfstate"))
	return string(text)
}

// requireStopped waits for the host, and checks what has to hold after every stop.
func (s *stopScene) requireStopped(instances int, denied string) {
	s.T.Helper()
	require.Equal(s.T, 1, s.host.Status(), s.Read("output"))
	require.Len(s.T, s.instancesInMock(), instances, s.Read("output"))
	require.Equal(s.T, s.instancesInMock(), instanceIDs(s.state()), s.Read("output"))
	require.Regexp(s.T, denied+`[^;]*; `+interrupted+` shim: hint: .*to allow it, add \w+ = \[`, s.output())
	require.NotContains(s.T, s.output(), "Two interrupts")
	require.NoFileExists(s.T, s.Path(".terraform.tfstate.lock.info"))
}

// inStopScenes runs scenes against one mock.
func inStopScenes(t *testing.T, scenes map[string]func(t *testing.T, mock *harness.AWS)) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	mock := harness.StartAWS(t)
	askMock(t, mock, "s3", http.MethodPut, "/existing")
	for name, scene := range scenes {
		t.Run(name, func(t *testing.T) { t.Parallel(); scene(t, mock) })
	}
}

func TestAStopInMidApplyLosesNothing(t *testing.T) {
	play := func(s *stopScene, argv ...string) {
		s.start(argv...)
		s.awaitInstances()
		s.Write("go", "")
		s.requireStopped(3, "denied reading "+s.Path("secret"))
		isTainted := strings.Contains(s.state(), `"tainted"`) // unless a slow machine let them finish first
		require.False(s.T, isTainted && strings.Contains(s.state(), `"later"`), "something new was started")
	}
	const config = threeInstances + gate + deniedObject
	inStopScenes(t, map[string]func(*testing.T, *harness.AWS){
		"Terraform, a saved plan": func(t *testing.T, mock *harness.AWS) {
			tf := harness.NewTerraform(t)
			s := newStopScene(t, mock, tf, config)
			require.Empty(t, s.Must(s.Shim([]string{"--policy", s.Root + "/policy.toml"}, tf, "plan", "-out=saved")...).Stderr)
			play(s, tf, "apply", "saved")
		},
		"OpenTofu": func(t *testing.T, mock *harness.AWS) {
			tofu := harness.OpenTofu(t)
			play(newStopScene(t, mock, tofu, config), tofu, "apply", "-auto-approve")
		},
		"Terragrunt": func(t *testing.T, mock *harness.AWS) {
			play(newStopScene(t, mock, harness.NewTerraform(t), config), harness.Terragrunt(t), "apply", "-auto-approve")
		},
		"the denied resource itself": func(t *testing.T, mock *harness.AWS) {
			tf := harness.NewTerraform(t)
			// The provider asks for a new bucket's tags under a name that starts with the account.
			s := newStopScene(t, mock, tf, `resource "aws_s3_bucket" "b" { bucket = "TAG" }`+"\n")
			s.start(tf, "apply", "-auto-approve")
			s.requireStopped(0, "denied connecting to "+harness.AWSKeysAccount+".localhost")
			require.Contains(t, askMock(t, mock, "s3", http.MethodGet, "/"), s.tag)
			require.Contains(t, s.state(), `"id": "`+s.tag+`"`)
		},
	})
}

func TestAHostIsInterruptedOnlyOnce(t *testing.T) {
	begin := func(t *testing.T, mock *harness.AWS, more string) (s *stopScene, pipe *os.File) {
		tf := harness.NewTerraform(t)
		s = newStopScene(t, mock, tf, threeInstances+deniedFile+more)
		s.start(tf, "apply", "-auto-approve")
		s.awaitInstances()
		return s, s.holdFile()
	}
	inStopScenes(t, map[string]func(*testing.T, *harness.AWS){
		"two denials at once, and then Ctrl-C": func(t *testing.T, mock *harness.AWS) {
			s, pipe := begin(t, mock, gate+deniedObject)
			s.Write("go", "")
			s.awaitOutput("Interrupt received")
			s.ctrlC()
			require.NoError(t, pipe.Close())
			s.requireStopped(3, "denied reading "+s.Path("secret"))
			s.requireStopped(3, "denied writing "+s.Path("unwritable"))
		},
		"a denial after Ctrl-C": func(t *testing.T, mock *harness.AWS) {
			s, pipe := begin(t, mock, "")
			s.ctrlC()
			s.awaitOutput("Interrupt received")
			require.NoError(t, pipe.Close())
			s.requireStopped(3, "denied writing "+s.Path("unwritable"))
		},
	})
}

func TestAStopInOtherCommandsLosesNothing(t *testing.T) {
	inStopScenes(t, map[string]func(*testing.T, *harness.AWS){
		"the plan phase of an apply": func(t *testing.T, mock *harness.AWS) {
			tf := harness.NewTerraform(t)
			s := newStopScene(t, mock, tf, threeInstances+`data "local_file" "d" { filename = "secret" }`+"\n")
			s.start(tf, "apply", "-auto-approve")
			s.requireStopped(0, "denied reading "+s.Path("secret"))
		},
		"destroy": func(t *testing.T, mock *harness.AWS) {
			tf := harness.OpenTofu(t)
			s := newStopScene(t, mock, tf, threeInstances+
				"resource \"local_file\" \"f\" {\n filename = \"made\"\n content = \"x\"\n}\n")
			s.Must(tf, "apply", "-auto-approve")
			s.start(tf, "destroy", "-auto-approve")
			require.Equal(t, 1, s.host.Status(), s.Read("output"))
			require.Contains(t, s.output(), "denied writing "+s.Path("made")+"; "+interrupted)
			require.FileExists(t, s.Path("made"))
			require.Regexp(t, `"filename": ?"made"`, s.state())
			// As after Ctrl-C, the state keeps an instance whose deletion was not seen to finish.
			require.Subset(t, instanceIDs(s.state()), s.instancesInMock())
		},
		"test": func(t *testing.T, mock *harness.AWS) {
			tf := harness.NewTerraform(t)
			s := newStopScene(t, mock, tf, threeInstances+gate+deniedObject)
			s.Write("a.tftest.hcl", `run "first" {}`)
			s.start(tf, "test")
			s.awaitInstances()
			s.Write("go", "")
			s.requireStopped(0, "denied reading "+s.Path("secret")) // a test destroys what it has made
		},
	})
}

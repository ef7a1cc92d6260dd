package cloud

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// whoAmI names no variable of AWS's or of gh's: boto3 and gh read those.
const whoAmI = `import boto3, json, os, subprocess
print(json.dumps({"is": " ".join([
    boto3.client("sts").get_caller_identity()["Account"], os.environ.get("TF_VAR_tier", "none"),
    subprocess.check_output(["gh", "config", "get", "-h", "github.example.test", "user"], text=True).strip(),
    os.environ.get("DEPLOY_COLOUR", "none"), os.environ.get("DATABASE_URL", "no-database"),
])}))
`

func TestOneAuditAndOneEditSettleARepository(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	b, tf, aws := harness.New(t, 40), harness.NewTerraform(t), harness.StartAWS(t)
	b.Dir = b.Mkdir("module")
	aws.Init(b, tf, "127.0.0.1", "")
	b.Write("script.tf", fmt.Sprintf(`variable "tier" {}
data "external" "who" { program = [%q, "-I", "${path.module}/who.py"] }
output "who" { value = data.external.who.result.is }
`, harness.Boto3(t)))
	b.Write("who.py", whoAmI)
	b.Must("rm", "-r", ".terraform", ".terraform.lock.hcl")
	b.Dir = b.Mkdir("../unit")
	b.Write("terragrunt.hcl", "terraform { source = \"../module\" }\ninputs = { tier = \"live\", password = \"made-up\" }")
	b.Write(b.Root+"/home/.aws/config", "[profile prod]\nsource_profile = keys\n"+
		"role_arn = arn:aws:iam::"+harness.AWSRoleAccount+":role/deploy\n")
	b.Write(b.Root+"/home/.aws/credentials", "[keys]\naws_access_key_id = made-up\naws_secret_access_key = made-up\n")
	for dir, user := range map[string]string{"/home/.config": "private", "/xdg": "work"} {
		b.Write(b.Root+dir+"/gh/config.yml", "version: 1")
		b.Write(b.Root+dir+"/gh/hosts.yml", "github.example.test: {user: "+user+"}")
	}
	b.Setenv("TG_TF_PATH="+tf, "TG_NO_COLOR=true", "TG_NON_INTERACTIVE=true", "XDG_CONFIG_HOME="+b.Root+"/xdg",
		"TF_CLI_ARGS_init=-plugin-dir="+harness.AWSProvider(t)+" -plugin-dir="+harness.Provider(t, "external"),
		"PATH="+harness.Tool(t, "gh=2.102.0")+"/bin:/usr/bin:/bin", "AWS_DEFAULT_REGION=us-east-1",
		"DEPLOY_COLOUR=blue", "DATABASE_URL=postgres://made-up@db.example.test")
	policy := b.Root + "/policy.toml"
	plan := func(flag string) harness.Result {
		return b.Run(b.Shim([]string{flag, policy}, harness.Terragrunt(t), "plan", "-no-color")...)
	}

	audit := plan("--audit")
	require.Contains(t, audit.Text(), harness.AWSKeysAccount+" live work blue postgres:")
	draft := b.Read(policy)
	require.NotContains(t, draft, "made-up")
	require.Equal(t, 1, strings.Count(draft, "Left out"), draft)
	require.Contains(t, draft, "\n"+`# env = ["AWS_*", "DATABASE_URL", "TF_VAR_*"]`+"\n")
	refused := plan("--policy")
	require.Equal(t, 1, refused.Status)
	require.Contains(t, refused.Text(), `withhold = ["AWS_*", "DATABASE_URL", "TF_VAR_*"]`)

	b.Write(policy, strings.Replace(draft, `"DEPLOY_COLOUR"`, `"DEPLOY_COLOUR", "AWS_*", "TF_VAR_*"`, 1)+
		`withhold = ["DATABASE_URL"]`)
	r := plan("--policy")
	require.Zero(t, r.Status, r.Text())
	require.NotContains(t, r.Stderr, "shim:")
	require.Contains(t, r.Text(), harness.AWSKeysAccount+" live work blue no-database")

	// The next run has another input, and a profile in place of the keys. A script that lacks it can't log in as before.
	b.Setenv("AWS_PROFILE=prod", "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=", "TF_VAR_new=1")
	r = plan("--policy")
	require.Zero(t, r.Status, r.Text())
	require.Contains(t, r.Text(), harness.AWSRoleAccount+" live work blue no-database")
}

func TestTheOCIProviderSwitchesNoTenancyInSilence(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	// A request's signature names the tenancy, which the mock gives back as the namespace.
	tenancy := regexp.MustCompile(`keyId="ocid1.tenancy.oc1..(\w+)/`)
	cloud := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `"in-%s"`, tenancy.FindStringSubmatch(r.Header.Get("Authorization"))[1])
	}))
	t.Cleanup(cloud.Close)
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	home := b.Mkdir(b.Root + "/home/.oci")
	b.Must(harness.Need(t, "openssl"), "genrsa", "-out", home+"/key.pem", "2048")
	var profiles string
	for _, name := range []string{"DEFAULT", "PROD"} {
		profiles += fmt.Sprintf("[%s]\ntenancy=ocid1.tenancy.oc1..%[1]s\nuser=ocid1.user.oc1..a\nfingerprint=aa\n"+
			"region=us-ashburn-1\nkey_file=%s/key.pem\n", name, home)
	}
	b.Write(home+"/config", profiles)
	b.Setenv("CLIENT_HOST_OVERRIDES=oci_object_storage.ObjectStorageClient="+cloud.URL,
		"TF_HOME_OVERRIDE="+b.Root+"/home", "OCI_CONFIG_FILE_PROFILE=DEFAULT") // it would take the home from /etc/passwd
	b.Init(tf, harness.Require("oci")+`data "oci_objectstorage_namespace" "n" {}
output "n" { value = data.oci_objectstorage_namespace.n.namespace }`,
		harness.Tool(t, "terraform-provider-oci=8.3.0")+"/plugins")
	plan := []string{tf, "plan", "-no-color"}
	underDraft := draftFrom(b, plan...)
	require.Contains(t, b.Read(b.Root+"/draft.toml"), `"~/.oci"`)

	b.Setenv("TF_VAR_config_file_profile=PROD", "TF_VAR_db=made-up")
	requireSilent(t, "in-PROD", underDraft(plan...))
	requireVariableDenied(t, "TF_VAR_config_file_profile",
		runUnder(b, "match = 'hashicorp/oci'\nenv = ['CLIENT_*', 'OCI_*', 'TF_HOME_*']\nconnect = []", plan...))
}

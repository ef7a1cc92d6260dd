package hosts

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNamed(t *testing.T) {
	for _, name := range strings.Fields("terraform /a/Tofu terraform1.5.7 terraform_1.5.7 terraform-v1.6 terraform-bin " +
		"opentofu_1.11.5 .terraform-wrapped terragrunt_linux_amd64 mine") {
		require.True(t, Named(name, []string{"mine"}), name)
	}
	for _, name := range strings.Fields("terraform-provider-aws terraform-docs terraform-ls terraformer terraformbin " +
		"tflint-ruleset-aws packer-plugin-x tofuenv shim") {
		require.False(t, Named(name, nil), name)
	}
}

func TestClassify(t *testing.T) {
	for want, programs := range map[Kind][]Program{
		Known: {
			{Path: "x", Go: true, Package: "github.com/hashicorp/terraform"},
			{Path: "mine", Package: "github.com/opentofu/opentofu/cmd/tofu"},
		},
		Terragrunt: {{Path: "tg", Package: "github.com/gruntwork-io/terragrunt"}},
		Presumed: {
			{Path: "mine"}, {Path: "terraform", Go: true}, {Path: "terraform", Go: true, Package: "a/fork", GoPlugin: true},
		},
		FrontEnd: {
			{Path: "terraform"}, {Path: "terraform", RealPath: "/bin/mise"},
			{Path: "tofu", Go: true, Package: "tenv"}, {Path: "tf", RealPath: "terraform"},
			{Path: "tf", Go: true, Package: "github.com/tofuutils/tenv/cmd/tf"},
			{Path: "tf", Go: true, Package: "github.com/tofuutils/tenv/v4/cmd/tf"},
		},
		Snap: {{Path: "/snap/bin/terraform", RealPath: "/usr/bin/snap", Go: true}},
		Other: {
			{Path: "make"}, {Path: "tf"}, {Path: "tf", Go: true, Package: "example.com/cmd/tf"},
			{Path: "vault", Go: true, GoPlugin: true},
		},
	} {
		for _, p := range programs {
			require.Equal(t, want, Classify(p, []string{"mine"}), p)
		}
	}
}

func TestLogLevels(t *testing.T) {
	provider := Identify("terraform-provider-google-beta_v1.0.0")
	levels := func(variables ...string) []string {
		env := append([]string{TrialEnv[0], Versions + "=6,5"}, variables...)
		return LogLevels(provider, KeptLogLevel(env), env)
	}
	require.Equal(t, strings.Fields("TF_LOG_PROVIDER_GOOGLE_BETA=off TF_LOG_SDK=off TF_LOG_SDK_PROTO=off "+
		"TF_LOG_SDK_FRAMEWORK=off TF_LOG_SDK_HELPER_SCHEMA=off TF_LOG_SDK_MUX=off"), levels())
	require.Equal(t, levels(), levels("TF_LOG_CORE=trace", "TF_LOG_PATH=log", "TF_LOG="))
	require.Equal(t, []string{"TF_LOG_PROVIDER_GOOGLE_BETA=warn"},
		levels("TF_LOG=trace", "TF_LOG_PROVIDER=Warn", "TF_LOG_SDK=error"))
	require.NotContains(t, strings.Join(levels("TF_LOG_SDK_MUX=trace"), " "), "MUX")
	for _, keepsAll := range [][]string{
		{"TF_LOG=trace"}, {"TF_LOG=JSON"}, {"TF_LOG=debug "}, {"TF_LOG=1"}, {"TF_TEMP_LOG_PATH=x"},
		{"TF_LOG=off", Versions + "=5"}, {TerraformCookie + "="},
	} {
		require.Empty(t, levels(keepsAll...), keepsAll)
	}
}

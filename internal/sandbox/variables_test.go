package sandbox

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// deniedBy returns the names in the denial that some uses lead to.
func deniedBy(w *denial.Supervised, uses []denial.Use) string {
	for _, u := range uses {
		if d, _ := w.Judge(u); d != nil {
			return d.What
		}
	}
	return ""
}

func TestTheVariablesThatAreDeniedAtTheStart(t *testing.T) {
	all := []string{"https_proxy=p", "NO_PROXY=n", "GODEBUG=g", "SSL_CERT_DIR=", "OTHER=o"}
	aws := []string{"AWS_REGION=r", "AWS_PROFILE=p", "AWS_ROLE_ARN=", "AWS_PAGER=less", "TF_AWS_X=x", "PGHOST=h"}
	for name, c := range map[string]struct {
		policy.Rule
		env  []string
		want string
	}{
		"with a network":        {policy.Rule{}, all, "https_proxy, NO_PROXY, GODEBUG"},
		"kept":                  {policy.Rule{Env: []string{"GODEBUG", "NO_PROXY"}}, all, "https_proxy"},
		"set in the other case": {policy.Rule{Set: []string{"HTTPS_PROXY=q"}}, all[:1], ""},
		"only exceptions":       {policy.Rule{}, []string{"NO_PROXY=n"}, ""},
		"the table's":           {policy.Rule{Env: []string{"AWS_REGION"}}, aws, "AWS_PROFILE, TF_AWS_X"},
		"ignored":               {policy.Rule{Env: []string{"AWS_*"}, Ignore: []string{"TF_AWS_*"}}, aws, ""},
		"withheld":              {policy.Rule{Withhold: []string{"*"}}, slices.Concat(all, aws), ""},
		"offline":               {policy.Rule{Offline: true}, all, ""},
		"connecting to nothing": {policy.Rule{HasConnect: true}, all, ""},
		"behind shim's proxy":   {policy.Rule{HasConnect: true, Connect: []string{"*"}}, all, "GODEBUG"},
	} {
		c.Denials = policy.List
		w := resolveUnder(c.Rule, c.env...).Supervised
		assert.Equal(t, c.want, deniedBy(w, w.AtStart), name)
	}
}

func TestAnAuditChangesNoProxySetting(t *testing.T) {
	const setting = "https_proxy=http://ann:made-up@proxy.test:3128"
	audit := func(policies ...policy.Policy) *Sandbox {
		spec := launch.NewSpec(&exec.Cmd{Path: aws, Env: []string{setting}}, options.Options{}, launch.Host{})
		s := &Sandbox{Spec: spec, Policies: policies, Auditor: "any"}
		require.NoError(t, s.decide())
		return s
	}
	alone := audit()
	assert.Equal(t, []string{setting}, alone.Spec.Env)
	assert.Equal(t, []string{"https_proxy=http://proxy.test:3128"}, alone.Supervised.ProxyEnv, "the gate adds no password")

	for name, rule := range map[string]policy.Rule{
		"undecided": {}, "given": {Env: []string{"https_proxy"}}, "set": {Set: []string{"HTTPS_PROXY=other.test"}},
		"behind shim's proxy": {HasConnect: true, Connect: []string{"a.test"}},
	} {
		rule.Match, rule.Denials = matching("*"), policy.Stop
		enforced, audited := resolveUnder(rule, setting), audit(policyOf(rule))
		assert.Equal(t, enforced.Env, audited.Spec.Env, name)
		assert.Equal(t, deniedBy(enforced.Supervised, enforced.Supervised.AtStart),
			deniedBy(audited.Supervised, audited.Supervised.AtStart), name)
		assert.Equal(t, rule.HasConnect, slices.Contains(audited.Supervised.ProxyEnv, setting), name)
	}
}

func TestWhatWithholdTakesFromTheBase(t *testing.T) {
	env := []string{"PATH=p", "HOME=h", "TMPDIR=t", "PLUGIN_MIN_PORT=1", "USER=u", "GITHUB_SHA=s", "TF_LOGIN=l"}
	for want, rule := range map[string]policy.Rule{
		"PATH=p HOME=h TMPDIR=t PLUGIN_MIN_PORT=1 USER=u GITHUB_SHA=s": {},
		"PATH=p HOME=h TMPDIR=t PLUGIN_MIN_PORT=1":                     {Withhold: []string{"*"}},
		"PATH=p TMPDIR=t PLUGIN_MIN_PORT=1 USER=u":                     {Withhold: []string{"home", "GITHUB_*"}},
		"PATH=p HOME=h TMPDIR=t PLUGIN_MIN_PORT=1 GITHUB_SHA=s":        {Ignore: []string{"HOME", "USER"}},
	} {
		assert.Equal(t, want, strings.Join(resolveUnder(rule, env...).Env, " "))
	}
}

// The model knows each name's class from the list that it comes from, and each glob's names from its prefix.
func TestAnUnknownReaderIsRefusedOrLacksOnlyWhatWasNamed(t *testing.T) {
	family := strings.Fields("CI_NEW RUNNER_X TG_X TF_CLI_ARGS_init JAVA_HOME_8_X64 SHLVL")
	base := strings.Fields("USER GITHUB_SHA XDG_CONFIG_HOME LD_LIBRARY_PATH")
	other := strings.Fields("STAGE stage_2 AWS_PROFILE AWS_KEY TF_VAR_a CI_JOB_TOKEN ACME_X PYTHONPATH A/B SSH_AUTH_SOCK")
	names := slices.Concat(family, base, other)
	rng := rand.New(rand.NewPCG(36, 1))
	pick := func(most int) (globs []string) {
		for range rng.IntN(most + 1) {
			name := strings.ReplaceAll(names[rng.IntN(len(names))], "/B", "*")
			if rng.IntN(3) == 0 {
				name = strings.TrimSuffix(name[:rng.IntN(len(name))], "*") + "*"
			}
			globs = append(globs, name)
		}
		return globs
	}
	named := func(name string, lists ...[]string) bool {
		return slices.ContainsFunc(slices.Concat(lists...), func(glob string) bool {
			prefix, isGlob := strings.CutSuffix(strings.ToUpper(glob), "*")
			return strings.EqualFold(glob, name) || isGlob && strings.HasPrefix(strings.ToUpper(name), prefix)
		})
	}
	refusals := 0
	const rounds = 3000
	for range rounds {
		topEnv, topWithhold, env, withhold, ignore := pick(2), pick(2), pick(4), pick(3), pick(2)
		text := strings.Join([]string{
			"version = 1", denial.PolicyLine("env", topEnv...), denial.PolicyLine("withhold", topWithhold...), "[[plugin]]",
			"match = '*'", denial.PolicyLine("env", env...), denial.PolicyLine("withhold", withhold...),
			denial.PolicyLine("ignore", ignore...),
		}, "\n")
		p, err := policy.Parse("p.toml", []byte(text))
		require.NoError(t, err)
		l := asked{Path: []string{"/terraform-provider-acme", "/terraform-provider-external", "/packer", aws}[rng.IntN(4)]}
		for _, i := range rng.Perm(len(names))[:rng.IntN(8)] {
			l.Env = append(l.Env, names[i]+"="+[]string{"", "value"}[rng.IntN(2)])
		}
		d := decide(l, nil, p)
		denied := deniedBy(d.Supervised, d.Supervised.AtStart)
		if l.Path == aws { // the unknown reader is a program that it starts
			denied += ", " + deniedBy(d.Supervised, d.Supervised.AtExec)
		}
		for _, entry := range l.Env {
			name := environ.Key(entry)
			isWithheld := named(name, withhold, ignore, topWithhold)
			isGiven := named(name, env) || named(name, topEnv) && !named(name, withhold, ignore) ||
				slices.Contains(base, name) && !isWithheld
			require.Equal(t, isGiven, slices.Contains(d.Env, entry), "%s gets %s under\n%s", l.Path, entry, text)
			require.Equal(t, !isGiven && !isWithheld && !slices.Contains(family, name),
				slices.Contains(strings.Split(denied, ", "), strings.ReplaceAll(name, "/", "?")),
				"%s is denied %s under\n%s", l.Path, entry, text)
		}
		if strings.Trim(denied, ", ") != "" {
			refusals++
		}
	}
	assert.InDelta(t, rounds/2, refusals, rounds/3, "both outcomes have to be common")
}

func TestWhoGetsTheCertificateSettings(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	for _, name := range []string{"/company", "/other"} {
		require.NoError(t, os.WriteFile(dir+name, []byte("-----BEGIN CERTIFICATE-----"), 0o600))
	}
	for name, c := range map[string]struct {
		policy.Rule
		want string
	}{
		"with a network":        {policy.Rule{}, dir + "/company"},
		"with a list":           {policy.Rule{HasConnect: true, Connect: []string{"a.test"}}, dir + "/company"},
		"with its own":          {policy.Rule{Set: []string{"SSL_CERT_FILE=" + dir + "/other"}}, dir + "/other"},
		"meant to go without":   {policy.Rule{Ignore: []string{"SSL_*"}}, ""},
		"offline":               {policy.Rule{Offline: true}, ""},
		"connecting to nothing": {policy.Rule{HasConnect: true}, ""},
	} {
		d := resolveUnder(c.Rule, "SSL_CERT_FILE="+dir+"/company")
		assert.Equal(t, c.want, environ.Get(d.Env, "SSL_CERT_FILE"), name)
		given := slices.DeleteFunc(d.Confine[0].Read, func(path string) bool { return !strings.HasPrefix(path, dir) })
		assert.Equal(t, c.want, strings.Join(given, " "), name)
	}
}

func BenchmarkDecideInAPod(b *testing.B) {
	var env []string
	for i := range 700 {
		for link := range strings.FieldsSeq("SERVICE_HOST SERVICE_PORT PORT PORT_80_TCP PORT_80_TCP_ADDR") {
			env = append(env, fmt.Sprintf("SOME_APP_%d_%s=1", i, link))
		}
	}
	for b.Loop() {
		resolveUnder(policy.Rule{Denials: policy.Stop, Env: []string{"AWS_*"}}, env...)
	}
}

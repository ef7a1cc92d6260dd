package differential

import (
	"cmp"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// judge runs each row as root and as another user. It has to give the same result bare, under --audit and under that
// audit's draft. Under a rule that lacks the access, it has to give that result too, or be stopped with a hint
// that works.
func judge(t *testing.T, rows map[string]row) {
	t.Parallel()
	const nobody = 65534 // has an account, which ssh needs
	users := map[string]int{"root": 0, "user": cmp.Or(os.Geteuid(), nobody)}
	for name, r := range rows {
		for user, uid := range users {
			if r.rootOnly && uid != 0 {
				continue
			}
			t.Run(name+"/"+user, func(t *testing.T) {
				t.Parallel()
				if uid == 0 || r.etc != nil || r.asRoot+r.meanwhile != "" {
					harness.NeedRoot(t)
				}
				for program := range strings.FieldsSeq(r.needs) {
					harness.Need(t, program)
				}
				if !harness.InOwnNetwork(t) {
					judgeRow(t, newStage(t, r, uid))
				}
			})
		}
	}
}

func judgeRow(t *testing.T, s *stage) {
	want := s.run(bare)
	require.Zero(t, want.status, want.said)
	pattern := strings.ReplaceAll(s.want, "$ROOT", regexp.QuoteMeta(s.box.Root))
	require.Regexp(t, "^(?s:"+pattern+")$", want.result, want.said)

	draft := s.aside.Path("draft.toml")
	if s.chosen != "" {
		s.aside.Write(draft, newRule(t, s.expand(s.chosen)).policy(t))
	}
	audit := s.run(audited, "--audit", draft)
	text := s.aside.Read(draft)
	require.Regexp(t, s.drafted, text)
	if s.leftOut != "" {
		require.Equal(t, want.result, audit.result, audit.said)
		requireLeftOut(t, s, draft)
		return
	}
	requireSame(t, want, audit, "")
	requireSame(t, want, s.run(underDraft, "--policy", draft), text)

	followHints(t, s, want)
}

// requireLeftOut follows a choice that a draft leaves to the user. The result may differ once that is in ignore.
func requireLeftOut(t *testing.T, s *stage, draft string) {
	text, line := s.aside.Read(draft), `ignore = ["`+s.leftOut+`"]`
	require.Regexp(t, "# Left out: .*"+regexp.QuoteMeta(`["`+s.leftOut+`"]`), text)
	stopped := s.run(underDraft, "--policy", draft)
	require.NotZero(t, stopped.status, stopped.said)
	require.Contains(t, hintsIn(stopped.said), line, stopped.said)

	ignoring := s.run(underHints, "--policy", s.aside.Write(draft, line+"\n"+text))
	require.Zero(t, ignoring.status, ignoring.said)
	require.Empty(t, hintsIn(ignoring.said), ignoring.said)
}

// followHints starts with a rule that gives nothing but the row's own lines, and adds each hint until the row works.
func followHints(t *testing.T, s *stage, want outcome) {
	lacking := newRule(t, s.expand(s.chosen), s.expand(s.rule))
	for stops := 1; ; stops++ {
		text := lacking.policy(t)
		got := s.run(underHints, "--policy", s.aside.Write("policy.toml", text))
		hints := hintsIn(got.said)
		if len(hints) == 0 {
			requireSame(t, want, got, text)
			return
		}
		require.NotZero(t, got.status, "a denial did not stop the run:\n%s\n%s", got.said, text)
		require.LessOrEqual(t, stops, cmp.Or(s.stops, maxStops), "stopped too often:\n%s\n%s", got.said, text)
		lacking.add(t, hints...)
		require.NotEqual(t, text, lacking.policy(t), "the rule has what the hint says already:\n%s", got.said)
	}
}

func requireSame(t *testing.T, want, got outcome, policy string) {
	t.Helper()
	const context = "%s, where shim and the host said:\n%s\n%s"
	require.Equal(t, want.result, got.result, context, got.step, got.said, policy)
	require.Zero(t, got.status, context, got.step, got.said, policy)
	require.Empty(t, hintsIn(got.said), context, got.step, got.said, policy)
}

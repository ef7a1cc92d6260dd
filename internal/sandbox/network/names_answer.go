package network

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// exchanger sends a question to the name server, and returns the answer.
type exchanger func(query []byte) (answer []byte, err error)

// errNameServer is wrapped around an exchanger's error.
var errNameServer = errors.New("the name server does not answer")

// Answer returns the answer to a plugin's DNS message: the server's, or "no such host" for a name that is not listed.
// It calls report first, with the name in the question, or with the entry that would allow it. Along with an error, the
// answer is "server failure". There is none for bytes that are no DNS message.
func (k *knownNames) Answer(query []byte, exchange exchanger, report func(entry string, allowed bool)) ([]byte, error) {
	q, isPlain := parseQuestion(query)
	v, err := verdict{forward: k.lists.Allows(policy.Anywhere), entry: policy.Anywhere}, error(nil)
	if isPlain {
		v, err = k.judge(plain(q.Questions[0].Name))
	}
	switch {
	case err != nil:
		return failedLookup(query), err
	case !v.forward:
		report(v.entry, false)
		return reply(q, dnsmessage.RCodeNameError), nil
	case !k.lists.Allows(policy.Anywhere):
		query, _ = q.Pack() // so that nothing else travels with the name
	}
	answer, err := exchange(query)
	if v.entry != "" {
		report(v.entry, true)
	}
	if err != nil {
		return failedLookup(query), fmt.Errorf("%w: %w", errNameServer, err)
	}
	addresses, targets := parseAnswer(answer)
	if err := k.learn(v.names, addresses, targets); err != nil {
		return failedLookup(query), err
	}
	return answer, nil
}

// failedLookup returns the answer "server failure".
func failedLookup(query []byte) []byte {
	q, _ := parseQuestion(query)
	return reply(q, dnsmessage.RCodeServerFailure)
}

// plain returns a name without its final dot, and with ASCII letters in lower case.
func plain(name dnsmessage.Name) string {
	for i, c := range name.Data[:name.Length] {
		if 'A' <= c && c <= 'Z' {
			name.Data[i] += 'a' - 'A'
		}
	}
	return strings.TrimSuffix(name.String(), ".")
}

// parseQuestion returns a message with only what a lookup needs. isPlain is false for anything but one question.
func parseQuestion(query []byte) (q dnsmessage.Message, isPlain bool) {
	var p dnsmessage.Parser
	h, err := p.Start(query)
	if err != nil {
		return q, false
	}
	q.Header = dnsmessage.Header{
		ID: h.ID, RecursionDesired: h.RecursionDesired, AuthenticData: h.AuthenticData, CheckingDisabled: h.CheckingDisabled,
	}
	first, err := p.Question()
	if err != nil {
		return q, false
	}
	q.Questions = []dnsmessage.Question{first}
	if err := p.SkipQuestion(); err == nil || h.OpCode != 0 || h.Response {
		return q, false
	}
	_, _ = p.SkipAllAnswers(), p.SkipAllAuthorities()
	if given, err := p.AdditionalHeader(); err == nil && given.Type == dnsmessage.TypeOPT {
		option := dnsmessage.Resource{Body: &dnsmessage.OPTResource{}}
		_ = option.Header.SetEDNS0(min(int(given.Class), maxDatagram), dnsmessage.RCodeSuccess, given.DNSSECAllowed())
		q.Additionals = []dnsmessage.Resource{option}
	}
	return q, true
}

func reply(q dnsmessage.Message, code dnsmessage.RCode) []byte {
	if q.Questions == nil {
		return nil
	}
	q.Response, q.RecursionAvailable, q.AuthenticData, q.RCode = true, true, false, code
	answer, _ := q.Pack()
	return answer
}

// parseAnswer returns the addresses and the CNAMEs' targets, as far as it can read them.
func parseAnswer(answer []byte) (addresses []netip.Addr, targets []string) {
	var p dnsmessage.Parser
	if _, err := p.Start(answer); err != nil || p.SkipAllQuestions() != nil {
		return nil, nil
	}
	for record, err := p.Answer(); err == nil; record, err = p.Answer() {
		switch body := record.Body.(type) {
		case *dnsmessage.AResource:
			addresses = append(addresses, netip.AddrFrom4(body.A))
		case *dnsmessage.AAAAResource:
			addresses = append(addresses, netip.AddrFrom16(body.AAAA).Unmap())
		case *dnsmessage.CNAMEResource:
			targets = append(targets, plain(body.CNAME))
		}
	}
	return addresses, targets
}

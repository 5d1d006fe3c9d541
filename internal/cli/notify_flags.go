package cli

import (
	"cmp"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/status/notify"
	"github.com/spillway/spillway/internal/text"
)

// routingKeyVariable has no flag, since every user of a machine can read a command line.
const routingKeyVariable = "SPILLWAY_PAGERDUTY_KEY"

// notifyFlags say where notices go.
type notifyFlags struct {
	url, file, format, keyFile string
	after                      time.Duration
}

// addNotify is for the commands that run unwatched. Their hook is then [app.hook].
func (s *settings) addNotify(f *pflag.FlagSet) {
	n := &s.notify
	f.StringVar(&n.url, "notify", "", "post notices to this `URL`: a Slack or Mattermost webhook, PagerDuty's Events API v2, or your own; it is a secret, so prefer SPILLWAY_NOTIFY")
	f.StringVar(&n.file, "notify-file", "", "a `FILE` that holds that URL instead")
	f.StringVar(&n.format, "notify-format", "", "the notices' `FORMAT`: json, or pagerduty, whose key is "+routingKeyVariable+" (default: by the URL)")
	f.StringVar(&n.keyFile, "notify-key-file", "", "a `FILE` that holds PagerDuty's integration key instead")
	markSecret(f, "notify", "notify-file", "notify-key-file") // A secret is easily given in the place of its file.
	markShared(f, "notify", "notify-file", "notify-format", "notify-key-file")
}

// openHook returns the hook that the flags describe, or nil if there is none.
func (s *settings) openHook(log func(string)) (*notify.Hook, error) {
	address, err := s.hookURL()
	if err != nil {
		return nil, err
	}
	if address == "" {
		for _, flag := range []string{"notify-format", "notify-key-file", "notify-after", "test-notice"} {
			if s.typed[flag] {
				return nil, errkind.Usage("--%s is for a hook, and there is none: add --notify URL, or leave it out", flag)
			}
		}
		return nil, nil
	}
	c := notify.Config{URL: address, Format: cmp.Or(notify.Format(strings.ToLower(s.notify.format)), notify.FormatOf(address)), Log: log}
	switch {
	case c.Format == notify.JSON && s.typed["notify-key-file"]:
		return nil, errkind.Usage("--notify-key-file is for PagerDuty, and the hook's format is json: add --notify-format pagerduty, or leave it out")
	case c.Format == notify.PagerDuty && s.notify.keyFile != "":
		if c.RoutingKey, err = readSecret("notify-key-file", s.notify.keyFile); err != nil {
			return nil, err
		}
	case c.Format == notify.PagerDuty:
		if c.RoutingKey = strings.TrimSpace(os.Getenv(routingKeyVariable)); c.RoutingKey == "" {
			return nil, errkind.Usage("--notify: PagerDuty needs the integration key of an Events API v2 integration: set %s, or give --notify-key-file", routingKeyVariable)
		}
	}
	hook, err := notify.New(c)
	if err != nil {
		return nil, errkind.Usage("--notify: %v", err)
	}
	return hook, nil
}

// hookURL returns "" if no notices are wanted. Of --notify and --notify-file, one that is typed overrides one that is not.
func (s *settings) hookURL() (string, error) {
	inURL := s.given("notify") && (s.typed["notify"] || !s.typed["notify-file"])
	inFile := s.given("notify-file") && (s.typed["notify-file"] || !s.typed["notify"])
	address := strings.TrimSpace(s.notify.url)
	switch {
	case inURL && inFile:
		return "", errkind.Usage("both --notify and --notify-file are set, and a command has one hook: keep one")
	case inFile:
		return readSecret("notify-file", s.notify.file)
	case !inURL || text.IsNone(address):
		return "", nil
	case address == "": // A variable that is not set must not leave a night's work unwatched.
		return "", errkind.Usage("--notify is empty: give the hook's URL, or none for no notices")
	}
	return address, nil
}

// readSecret returns the one line of a flag's file. Its errors leave out the path, which may be the secret itself.
func readSecret(flag, path string) (string, error) {
	content, err := text.ReadFile(path, 64<<10)
	if err != nil {
		return "", errkind.Usage("--%s: the file cannot be read: %s", flag, strings.TrimPrefix(err.Error(), "read "+text.Safe(path)+": "))
	}
	if content = strings.TrimSpace(content); content == "" || strings.Contains(content, "\n") {
		return "", errkind.Usage("--%s: the file must hold one line, with the secret and nothing else", flag)
	}
	return content, nil
}

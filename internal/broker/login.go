package broker

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// secureTarget gives a target the TLS of its own settings file. It gets the source's
// TLS and login only if each of its servers is one that the source was named by.
func (o *Opener) secureTarget(d driver.Driver, flag string, from driver.Endpoint, to *driver.Endpoint) error {
	info, file := d.Info().Login, o.Security.FileFor(flag)
	fileFlag := strings.TrimSuffix(flag, "-topic") + "-command-config"
	takesSASL := info.NoSASL == ""
	auth, hasOwnLogin := d.(driver.Authenticator)
	otherServer := slices.ContainsFunc(to.Servers, func(server string) bool {
		return !slices.ContainsFunc(from.Servers, func(known string) bool {
			return known == server || info.IgnoresCase && strings.EqualFold(known, server)
		})
	})
	otherUser, other := false, "address"
	if info.PerUser {
		otherUser, other = to.User != "" && to.User != from.User, "address or user"
	}
	withheld := flag + " names another " + other + " than the source's, so it gets neither the source's TLS nor its login."
	switch {
	case info.NoTargetSettings != "" && file != "":
		return errkind.Usage("%s", info.NoTargetSettings)
	case info.NoTargetSettings != "":
		return nil
	case takesSASL && file != "": // The file holds the whole login.
		return secure(to, fileFlag, file, nil)
	case len(to.Servers) > 0 && !otherServer && !otherUser:
		if err := o.applySourceLogin(d, to, from); err != nil {
			return err
		}
	case takesSASL && o.Security.given():
		o.Notify(withheld + " If it needs them, add " + fileFlag + " FILE.")
	case o.Security.anyFlag(), hasOwnLogin && auth.MissesLogin(from, *to):
		o.Notify(withheld)
	}
	if file == "" {
		return nil
	}
	err := secure(to, "the settings for "+flag+" in", file, nil)
	if err == nil && to.SASL != nil {
		return errkind.Usage("the settings for %s have a SASL login, which is Kafka's alone: put this broker's login in its address", flag)
	}
	return err
}

// applySourceLogin gives e the source's TLS, and what its address leaves out of the source's login.
func (o *Opener) applySourceLogin(d driver.Driver, e *driver.Endpoint, from driver.Endpoint) error {
	info := d.Info().Login
	if info.NoSettings != "" && o.Security.given() {
		return errkind.Usage("%s", info.NoSettings)
	}
	e.TLS, e.HasSourceLogin = cmp.Or(e.TLS, from.TLS), true
	if auth, ok := d.(driver.Authenticator); ok {
		if err := auth.CompleteLogin(e, from); err != nil {
			return err
		}
	}
	err := secure(e, "--command-config", o.Security.File, o.Security.override)
	if err == nil && e.SASL != nil && info.NoSASL != "" {
		return errkind.Usage("%s", info.NoSASL)
	}
	return err
}

// CheckMeantFor fails if sp's store holds spills from several brokers, and the address or
// the login that was given may be another's than sp's. named is the spill that the flags name.
func (o *Opener) CheckMeantFor(ctx context.Context, sp *store.Spill, named string) error {
	all, err := sp.Store().Spills(ctx)
	if err != nil {
		return err
	}
	mixed := slices.ContainsFunc(all, func(other *store.Spill) bool { return other.Address != sp.Address })
	login := o.Security.given() || slices.ContainsFunc(drivers, func(d driver.Driver) bool {
		return slices.ContainsFunc(d.Info().Login.Variables, func(name string) bool { return os.Getenv(name) != "" })
	})
	if !mixed || sp.Name == named || o.Address == "" && !login || lo.Some(hostsOf(o.Address), hostsOf(sp.Address)) {
		return nil
	}
	return fmt.Errorf("spill %s came from %s, and the broker or login given may be another's: name it with -b or --spill", sp.Name, text.Safe(sp.Address))
}

func hostsOf(address string) []string {
	if d := driverOf(address); d != nil && d.Info().Regional { // A region is no host: the service and the endpoint count too.
		return []string{strings.ToLower(strings.TrimSpace(address))}
	}
	if _, rest, found := strings.Cut(address, "://"); found {
		address = rest
	}
	address, _, _ = strings.Cut(address[strings.LastIndex(address, "@")+1:], "/")
	return strings.FieldsFunc(strings.ToLower(address), func(r rune) bool { return r == ',' || r == ' ' })
}

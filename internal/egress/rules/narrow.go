package rules

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Narrow returns the rules of a MicroVM that was launched with rules of its own. They open nothing that the image's close: the error
// names the first entry that would. Unless own is restricted, the image's allow list stands.
func (image Rules) Narrow(own Rules) (Rules, error) {
	if err := own.Check(); err != nil {
		return Rules{}, err
	}
	if own.SelfTerminate && !image.SelfTerminate {
		return Rules{}, errors.New("egress.selfTerminate cannot be set at launch; set it in the sandbox's egress key")
	}
	for i, entry := range own.Allow {
		if !image.allows(entry) {
			return Rules{}, fmt.Errorf("egress.allow.%d: %w", i, image.widenedBy(entry))
		}
	}
	for i, secret := range own.Secrets {
		if !image.allows(secret.Host) {
			return Rules{}, fmt.Errorf("egress.secrets.%d: %w", i, image.widenedBy(secret.Host))
		}
	}

	narrowed := image
	if len(own.Deny) > 0 {
		narrowed.Deny, narrowed.Except = own.Deny, own.Except
	}
	if own.Restricted {
		narrowed.Restricted, narrowed.Allow = true, own.Allow
		narrowed.PublicOnly = image.PublicOnly || !image.Restricted
	}
	// A secret opens its host, so the image's must go where the launch closes that host.
	narrowed.Secrets = slices.Concat(own.Secrets, slices.DeleteFunc(slices.Clone(image.Secrets), func(s Secret) bool {
		return own.Restricted && !own.Lists(s.Host) || s.CheckUnique(own.Secrets) != nil
	}))
	return narrowed, nil
}

// OnlyLaunchCloses reports whether an entry that the rules lack is one that the launch could have allowed.
func (g Grant) OnlyLaunchCloses(entry string) bool { return g.Image != nil && g.Image.allows(entry) }

// allows reports whether the rules open all that a valid entry of Allow would.
func (r Rules) allows(entry string) bool {
	prefix, isPrefix := ParsePrefix(entry)
	suffix, isWildcard := strings.CutPrefix(Canonical(entry), "*")
	switch {
	case !r.Restricted:
		return !isPrefix || len(PrivateParts(prefix)) == 0
	case isPrefix:
		return r.Opens(prefix)
	case isWildcard:
		return slices.ContainsFunc(r.Allow, func(wider string) bool {
			widerSuffix, ok := strings.CutPrefix(Canonical(wider), "*")
			return ok && strings.HasSuffix(suffix, widerSuffix)
		})
	default:
		return r.Lists(entry)
	}
}

func (r Rules) widenedBy(entry string) error {
	const remedy = "a launch can only narrow its image's rules, so remove it, or add it to the sandbox's egress.allow"
	if !r.Restricted {
		return fmt.Errorf("%s opens private addresses, and the image allows only the public internet; %s", entry, remedy)
	}
	return fmt.Errorf("the image's egress rules do not allow %s; %s", entry, remedy)
}

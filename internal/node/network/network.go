// Package network decides what each guest's network offers: its egress rules, the CA of its secrets, and its credentials.
package network

import (
	"errors"
	"net/http"

	"github.com/sandpit/sandpit/internal/aws/imds"
	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/node/preflight"
)

var errUnenforced = errors.New("the docker runtime cannot enforce `egress`\n" +
	"Use --runtime gvisor or --runtime vm on Linux, or --accept-unenforced-egress to run with an open network and without the secrets")

// Network is safe for concurrent use.
type Network struct {
	// Policy is the operator's, and bounds every image's rules.
	Policy egress.Policy
	// NoGateway is set for a runtime that cannot enforce rules.
	NoGateway    bool
	AuthorityKey *preflight.AuthorityKey
	// Credentials returns nil for a MicroVM that gets none.
	Credentials func(*engine.MicroVM) imds.Source
	// SelfAPI returns the API as a MicroVM that may terminate itself sees it.
	SelfAPI func(*engine.MicroVM) http.Handler
	Warn    func(text string)
}

// CheckEgress refuses rules that this node cannot enforce, or that its operator does not permit.
func (n *Network) CheckEgress(r rules.Rules) error {
	if err := r.Check(); err != nil {
		return err
	}
	if len(r.Deny)+len(r.Except) > 0 {
		return errors.New("only a launch can deny addresses; list what is needed in egress.allow")
	}
	if !r.IsZero() && n.NoGateway && !n.Policy.AcceptUnenforced {
		return errUnenforced
	}
	return n.Policy.Check(r)
}

// CheckLaunchEgress refuses a launch's own rules if they widen its image's, or if this node cannot enforce them.
// [egress.Policy.AcceptUnenforced] does not apply, since its warning would not reach the caller.
func (n *Network) CheckLaunchEgress(image, own rules.Rules) error {
	if !own.IsZero() && n.NoGateway {
		return errors.New("the docker runtime cannot enforce a launch's egress rules or set its secrets\nLaunch without them, or use --runtime gvisor or --runtime vm on Linux")
	}
	if len(own.Deny) > 0 && n.Policy.Proxy != nil {
		return errors.New("single addresses cannot be denied, since this machine's HTTP proxy resolves the names\nDeny all addresses, and allow those that are needed")
	}
	if _, err := image.Narrow(own); err != nil {
		return err
	}
	return n.Policy.Check(own)
}

// WithEgress checks an image's rules, and returns it with what its guests need for them. A repeat changes nothing.
func (n *Network) WithEgress(image engine.Image) (engine.Image, error) {
	if err := n.CheckEgress(image.Egress); err != nil {
		return image, err
	}
	return n.WithStoredEgress(image)
}

// WithStoredEgress is WithEgress for rules that the operator once permitted, and may not permit in full now.
func (n *Network) WithStoredEgress(image engine.Image) (engine.Image, error) {
	if !image.Egress.IsZero() && n.NoGateway {
		if !n.Policy.AcceptUnenforced {
			return image, errUnenforced
		}
		n.Warn("the egress rules of " + image.Name + " are not enforced, and its secrets are not set")
		image.Egress = rules.Rules{}
	}
	authority, err := n.authority(image.Egress.Secrets, nil)
	image.HasEgress, image.App.Root = !image.Egress.IsZero(), authority.RootPEM()
	return image, err
}

// authority returns nil if there are no secrets.
func (n *Network) authority(ofImage, ofLaunch []rules.Secret) (*rules.Authority, error) {
	if len(ofImage)+len(ofLaunch) == 0 {
		return nil, nil
	}
	key, err := n.AuthorityKey.Get()
	if err != nil {
		return nil, err
	}
	return key.Authority(ofImage, ofLaunch...)
}

// Grant says what a guest of the image may reach. During a build there is no MicroVM.
func (n *Network) Grant(image engine.Image, vm *engine.MicroVM) rules.Grant {
	grant := rules.Grant{Rules: image.Egress}
	if image.HasEgress && image.Egress.IsZero() {
		n.Warn("the egress rules of " + image.Name + " are missing, so it can reach nothing; deploy it again")
		grant.Rules.Restricted = true
	}
	var own rules.Rules
	if vm != nil {
		own = vm.Private().Egress
		if vm.Status().State == engine.Terminated { // which has dropped its own rules
			own = rules.Rules{Restricted: true}
		}
	}
	if own.Restricted {
		grant.Image = new(grant.Rules)
	}
	var err error
	if grant.Rules, err = grant.Rules.Narrow(own); err != nil {
		n.Warn("the egress rules of " + vm.ID + " no longer fit its image's, so it can reach nothing; launch it again: " + err.Error())
		return rules.Grant{Rules: rules.Rules{Restricted: true}}
	}
	if grant.Authority, err = n.authority(image.Egress.Secrets, own.Secrets); err != nil {
		n.Warn(err.Error())
	}
	if vm != nil && image.Egress.SelfTerminate {
		// An SDK sends no request that it cannot sign, so any keys will do.
		grant.API, grant.Metadata = n.SelfAPI(vm), imds.New(imds.OrPlaceholder(n.Credentials(vm), vm.StartedAt))
	}
	return grant
}

// Metadata returns a MicroVM's credentials service.
func (n *Network) Metadata(vm *engine.MicroVM) http.Handler { return imds.New(n.Credentials(vm)) }

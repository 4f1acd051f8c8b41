package node

import (
	"context"
	"errors"

	"github.com/sandpit/sandpit/internal/api"
	"github.com/sandpit/sandpit/internal/aws/imds"
	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
)

var errUnenforced = errors.New("the docker runtime cannot enforce `egress`\n" +
	"Use --runtime gvisor or --runtime vm on Linux, or --accept-unenforced-egress to run with an open network and without the secrets")

// CheckEgress refuses rules that this platform cannot enforce, or that its operator does not permit.
func (p *Node) CheckEgress(r rules.Rules) error {
	if err := r.Check(); err != nil {
		return err
	}
	if !r.IsZero() && p.options.Runtime == Docker && !p.options.Network.AcceptUnenforced {
		return errUnenforced
	}
	return p.options.Network.Check(r)
}

// WithEgress checks an image's rules, and returns it with what its guests need for them. A repeat changes nothing.
func (p *Node) WithEgress(image engine.Image) (engine.Image, error) {
	if err := p.CheckEgress(image.Egress); err != nil {
		return image, err
	}
	return p.equip(image)
}

// equip is WithEgress for rules that the operator need not permit in full.
func (p *Node) equip(image engine.Image) (engine.Image, error) {
	if !image.Egress.IsZero() && p.options.Runtime == Docker {
		if !p.options.Network.AcceptUnenforced {
			return image, errUnenforced
		}
		p.options.Reporter.Warning("the egress rules of " + image.Name + " are not enforced, and its secrets are not set")
		image.Egress = rules.Rules{}
	}
	authority, err := p.authority(image.Egress)
	image.HasEgress, image.App.Root = !image.Egress.IsZero(), authority.RootPEM()
	return image, err
}

// authority returns nil for rules with no secrets.
func (p *Node) authority(r rules.Rules) (*egress.Authority, error) {
	if len(r.Secrets) == 0 {
		return nil, nil
	}
	key, err := p.authorityKey.Get()
	if err != nil {
		return nil, err
	}
	return key.Authority(r.Secrets)
}

// grant says what a guest of the image may reach. During a build there is no MicroVM.
func (p *Node) grant(image engine.Image, vm *engine.MicroVM) egress.Grant {
	grant := egress.Grant{Rules: image.Egress}
	if image.HasEgress && image.Egress.IsZero() {
		p.options.Reporter.Warning("the egress rules of " + image.Name + " are missing, so it can reach nothing; deploy it again")
		grant.Rules.Restricted = true
	}
	var err error
	if grant.Authority, err = p.authority(image.Egress); err != nil {
		p.options.Reporter.Warning(err.Error())
	}
	if vm != nil && image.Egress.SelfTerminate {
		grant.API, grant.Metadata = api.Self(vm), imds.New(p.anyCredentials(vm))
	}
	return grant
}

// anyCredentials falls back on keys that are good for nothing, since an SDK sends no request that it cannot sign.
func (p *Node) anyCredentials(vm *engine.MicroVM) imds.Source {
	var own imds.Source
	if p.options.Credentials != nil {
		own = p.options.Credentials(vm)
	}
	placeholder := imds.Placeholder(vm.StartedAt)
	return func(ctx context.Context) (imds.Credentials, error) {
		if own != nil {
			if credentials, err := own(ctx); err == nil {
				return credentials, nil
			}
		}
		return placeholder(ctx)
	}
}

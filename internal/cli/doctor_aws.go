package cli

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/sandpit/sandpit/internal/cli/doctor"
	"github.com/sandpit/sandpit/internal/config"
)

func (a *app) doctorAWS(ctx context.Context, asJSON bool) error {
	options := doctor.AWSOptions{
		Service:  a.serviceIfAny,
		Settings: func(service *config.Service) (aws.Config, error) { return a.awsSettings(ctx, service) },
		Found:    a.printFinding,
	}
	if asJSON {
		options.Found = func(doctor.Finding) {}
	}
	report, err := doctor.RunAWS(ctx, options)
	if err == nil && asJSON {
		err = a.printJSON(report)
	}
	switch {
	case err != nil:
		return err
	case report.Status == doctor.Problem:
		return errors.New("a deploy could not work; each problem comes with its fix")
	case asJSON:
	case report.Status == doctor.Unknown:
		a.note("\nNothing was found that would stop a deploy, but not everything could be checked.")
	default:
		a.note("\nNothing was found that would stop a deploy.")
	}
	return nil
}

// serviceIfAny loads the configuration as a deploy does. It returns nil if there is none.
func (a *app) serviceIfAny() (*config.Service, error) {
	files, _ := filepath.Glob("serverless.*")
	files = slices.DeleteFunc(files, func(name string) bool { return strings.Count(name, ".") > 1 }) // such as serverless.schema.json
	if len(files) == 0 && a.config.File == "" {
		return nil, nil
	}
	service, err := config.Load(a.config)
	if err != nil {
		return nil, err
	}
	a.noteWarnings(service.Warnings)
	return service, nil
}

//go:build unix

package deploy

import (
	"net/http"
	"net/url"
)

const (
	validationFailed = "Validation failed with 1 error(s). Call DescribeEvents to retrieve the full list of issues."
	validationFound  = "\n  AppLogGroup (AWS::Logs::LogGroup): It already exists. (at /Resources/AppLogGroup)\n"
)

// failValidation answers a DescribeEvents whose key has a value: with a warning and some progress, and on a second page the error.
func (a *account) failValidation(key string) {
	a.intercept("DescribeEvents", func(w http.ResponseWriter, form url.Values) bool {
		switch {
		case form.Get(key) == "":
			return refuse(w, http.StatusBadRequest, "ValidationError", key+" is missing")
		case !form.Has("NextToken"):
			return reply(w, form, `<NextToken>2</NextToken><OperationEvents>
				<member><EventType>STACK_EVENT</EventType><ResourceStatusReason>mere progress</ResourceStatusReason></member>
				<member><EventType>VALIDATION_ERROR</EventType><ValidationFailureMode>WARN</ValidationFailureMode>
				<ValidationStatusReason>mere warning</ValidationStatusReason></member></OperationEvents>`)
		}
		return reply(w, form, `<OperationEvents><member><EventType>VALIDATION_ERROR</EventType><ValidationFailureMode>FAIL</ValidationFailureMode>
			<LogicalResourceId>AppLogGroup</LogicalResourceId><ResourceType>AWS::Logs::LogGroup</ResourceType>
			<ValidationStatusReason>It already exists.</ValidationStatusReason><ValidationPath>/Resources/AppLogGroup</ValidationPath></member></OperationEvents>`)
	})
}

func invalidChangeSet(p *project) {
	p.succeeds("deploy")
	p.configure("deploymentMethod: changesets", "    description: new")
	p.aws.intercept("DescribeChangeSet", func(w http.ResponseWriter, form url.Values) bool {
		return reply(w, form, "<Status>FAILED</Status><StatusReason>"+validationFailed+"</StatusReason>")
	})
	p.aws.failValidation("ChangeSetName")
	for _, command := range []string{"deploy --dry-run", "deploy"} {
		p.fails(command).says(validationFailed, validationFound).omits("mere")
	}
	p.aws.intercept("DescribeEvents", func(w http.ResponseWriter, _ url.Values) bool {
		return refuse(w, http.StatusForbidden, "AccessDenied", "no")
	})
	p.fails("deploy").says("Error: CloudFormation refused the change set: "+validationFailed, "needs permission for cloudformation:DescribeEvents")
}

func invalidOperation(p *project, operation, status string) {
	p.aws.failValidation("OperationId")
	p.aws.script(operation,
		event{"shop-dev", stackType, "ROLLBACK_IN_PROGRESS", validationFailed, nil},
		event{"shop-dev", stackType, status, "", nil})
	p.fails("deploy --force").says("ended in "+status, validationFailed+validationFound)
}

func invalidCreation(p *project) { invalidOperation(p, "CreateStack", "DELETE_COMPLETE") }

func invalidUpdate(p *project) {
	p.succeeds("deploy")
	invalidOperation(p, "UpdateStack", "UPDATE_ROLLBACK_COMPLETE")
}

func refusedConnector(p *project) {
	p.aws.script("CreateStack",
		event{"shop-dev", stackType, "CREATE_IN_PROGRESS", "User Initiated", nil},
		event{"AppConnector", "AWS::Lambda::NetworkConnector", "CREATE_FAILED", "unauthorized operation due to invalid ConnectorOperatorRole permissions", nil},
		event{"shop-dev", stackType, "DELETE_COMPLETE", "", nil})
	p.aws.intercept("DescribeEvents", func(w http.ResponseWriter, _ url.Values) bool {
		return refuse(w, http.StatusForbidden, "AccessDenied", "no")
	})
	p.fails("deploy").says("write its ARN in `vpc`").omits("DescribeEvents")
}

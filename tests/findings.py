"""What a fit, or its diagnosis, found."""


def codes(fit):
    return [finding.code for finding in fit.findings]

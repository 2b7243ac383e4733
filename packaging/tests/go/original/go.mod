module fims

go 1.15

module service

go 1.15

require fims v0.0.0

replace fims => ./original

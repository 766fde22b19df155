"""The SQL database that jobs and stored responses share."""

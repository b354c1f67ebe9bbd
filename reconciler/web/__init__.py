"""The pages, the JSON API and the HTML report. They read only through `reading`."""

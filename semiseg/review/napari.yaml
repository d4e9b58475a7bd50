name: semiseg
display_name: semiseg
contributions:
  commands:
    - id: semiseg.review
      title: Review masks
      python_name: semiseg.review.plugin:Chooser
  widgets:
    - command: semiseg.review
      display_name: Review masks
